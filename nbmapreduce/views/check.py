"""What `mr.check` returns for a right answer."""

from nbmapreduce.views.html import View, render


class Passed(View):
    def __init__(self, runs: int, costs: str = "") -> None:
        self.runs, self.costs = runs, costs

    def text(self) -> str:
        return f"Correct, in all {self.runs} ways that the job was run. {self.costs}".rstrip()

    def html(self) -> str:
        return render("passed.html", passed=self)
