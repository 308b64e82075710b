"""`slidebench dashboard`: a saved W&B workspace over what `train` and `evaluate` log."""

from typing import Any

from mil.errors import InputError
from slidebench import tracking
from slidebench.config import Config
from slidebench.console import say

TABLES = (
    "retrieval_summary",
    "retrieval",
    "retrieval_tests",
    "hospital_check",
    "aggregators",
    "aggregator_tests",
)


def workspace(entity: str, project: str, metric: str) -> Any:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as ws

    spread: Any = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stderr"}
    scores = [
        panels.BarPlot(
            title=f"{metric} by {key}",
            metrics=[panels.SummaryMetric(metric)],
            groupby=panels.Config(key),
            **spread,
        )
        for key in ("aggregator", "encoder")
    ]
    curves = [panels.LinePlot(title=name, x="epoch", y=[name], **spread) for name in (metric, "train_loss")]
    costs = [
        panels.ScatterPlot(
            title=f"{metric} against {cost}",
            x=panels.SummaryMetric(cost),
            y=panels.SummaryMetric(metric),
            log_x=True,
        )
        for cost in ("train_seconds", "parameters")
    ]
    tables = [panels.WeavePanelSummaryTable(table_name=f"tables/{name}") for name in TABLES]
    sections: Any = {"Scores": scores, "Convergence": curves, "Cost": costs, "Retrieval and tests": tables}
    return ws.Workspace(
        entity=entity,
        project=project,
        name=f"slidebench {metric}",
        sections=[ws.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
        # A group is one setting on one cohort, so its folds and seeds make one line. Tuning is not a result.
        runset_settings=ws.RunsetSettings(
            groupby=[ws.Metric("Group")], filters="Metric('JobType') != 'tune'"
        ),
    )


def main(config: Config) -> None:
    logger = config["logger"]
    if not logger.get("entity"):
        raise InputError("Name your W&B user or team with logger.entity=NAME.")
    view = workspace(str(logger["entity"]), str(logger["project"]), config["metric"])
    if tracking.decided(logger | {"mode": "auto"})["mode"] != "online":
        raise InputError(
            "A workspace is saved on the W&B service. Run `wandb login`, and check that it can be reached."
        )
    try:
        say(f"Workspace: {view.save().url}")
    except Exception as error:  # the client raises many kinds
        raise InputError(
            f"W&B did not save the workspace: {error}. Check logger.entity and logger.project."
        ) from error
