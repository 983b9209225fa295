# Runs a container's command in the activated stack.
. /opt/stack/share/stackbuild/activate.sh
exec -- "$@"
