"""What happened to a project's packages on their way into a recipe."""

from dataclasses import dataclass, field

from stackbuild.project.model import Need
from stackbuild.recipe.draft import LeftOut


@dataclass
class Notes:
    changes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def omit(self, what: Need | str, why: str) -> None:
        self.left_out.append(LeftOut(str(what), why))

    def change(self, old: Need, new: Need, why: str) -> Need:
        if str(old) != str(new):
            self.changes.append(f"{old} became {new}: {why}.")
        return new
