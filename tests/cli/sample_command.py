"""`audit` with one more command, which delivers a sample audit through the options that all commands share."""

from auditor.cli import main
from auditor.cli.app import app
from auditor.cli.output import FailOnOption, FormatOption, HtmlOption, OutputOption, deliver
from tests.report import samples


@app.command()
def sample(
    name: str,
    format: FormatOption = "text",
    output: OutputOption = None,
    html: HtmlOption = None,
    fail_on: FailOnOption = None,
    poison: str = "",
):
    audit = samples.poisoned(samples.ALL[name](), poison)
    deliver(audit, format=format, output=output, html=html, fail_on=fail_on)


if __name__ == "__main__":
    main()
