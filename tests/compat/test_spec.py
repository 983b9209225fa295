import pytest
from packaging.specifiers import SpecifierSet

from stackbuild.base.errors import InputError
from stackbuild.compat.spec import parse_spec


@pytest.mark.parametrize(
    ("typed", "framework", "versions", "cuda"),
    [
        ("tensorflow==2.7.*", "tensorflow", "==2.7.*", None),
        ("tensorflow-gpu==2.8.0", "tensorflow", "==2.8.0", None),
        ("tensorflow_gpu == 2.8.0", "tensorflow", "==2.8.0", None),
        ("tf 2.7", "tensorflow", "==2.7.*", None),
        ("TF2", "tensorflow", "==2.*", None),
        ("tf-2.7", "tensorflow", "==2.7.*", None),
        (" TensorFlow\tv2.x\r\n", "tensorflow", "==2.*", None),
        ("Tensorflow", "tensorflow", "", None),
        ("tensorflow-cpu", "tensorflow", "", "none"),
        ("tensorflow[and-cuda]>=2.15", "tensorflow", ">=2.15", None),
        ("tensorflow (>=2.4, <2.9)", "tensorflow", ">=2.4,<2.9", None),
        ("pytorch=1.9.1", "torch", "==1.9.1.*", None),
        ("torch==1.9.1+cu111", "torch", "==1.9.1", "11.1"),
        ("torch==1.4.0+cu92", "torch", "==1.4.0", "9.2"),
        ("torch==1.9.1+cpu", "torch", "==1.9.1", "none"),
        ("jax", "jax", "", None),
        ("jax[cuda12_pip]~=0.4.26", "jax", "~=0.4.26", "12"),
        ("ONNX Runtime 1.18", "onnxruntime", "==1.18.*", None),
    ],
)
def test_reads_what_people_type(typed, framework, versions, cuda):
    spec = parse_spec(typed)
    assert spec.framework.name == framework
    assert spec.versions == SpecifierSet(versions)
    assert spec.cuda == cuda


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("", "not a framework"),
        ("tensorflw==2.7", "Did you mean tensorflow?"),
        ("keras", "jax, onnxruntime, tensorflow and torch"),
        ("tensorflow=>2", "not a version"),
        ("tf \u0662.\u0667", "not a version"),
        ("torch==1.9.1+rocm4.2", "not a framework"),
        ("jax[tpu]", "'tpu'"),
        ("tf " + "1" * 5000, "not a framework"),
    ],
    ids=lambda value: value[:20],
)
def test_refuses_what_is_no_spec(typed, says):
    with pytest.raises(InputError) as refusal:
        parse_spec(typed)
    assert says in f"{refusal.value.message} {refusal.value.hint}"
