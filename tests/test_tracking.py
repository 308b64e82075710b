"""W&B, through its real client."""

import json
import socket

from helpers import OWN, fails, finished, succeeds, wandb_records

from slidebench.commands.dashboard import TABLES, workspace

TRAIN = ["train", *OWN, "launcher=serial", "trainer.max_epochs=3"]


def logged(folder):
    runs = []
    for file in sorted(folder.glob("multirun/wandb/offline-run-*/*.wandb")):
        run = {"history": [], "summary": {}}
        for record in wandb_records(file):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                run |= {
                    "group": record.run.run_group,
                    "job": record.run.job_type,
                    "config": values(record.run.config.update),
                }
            elif kind == "history":
                run["history"].append(values(record.history.item))
            elif kind == "summary":
                run["summary"] |= values(record.summary.update)
            elif kind == "exit":
                run["exit"] = record.exit.exit_code
        runs.append(run)
    return runs


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_n_jobs_give_n_runs_that_name_no_one(cohort, tmp_path):
    text = fails(
        tmp_path,
        *TRAIN,
        "optimizer.lr=5e-4,1e30",
        "fold=0,1",
        "dataset.where={patient_id:[" + ",".join(cohort.patient_id.unique()) + "]}",
    )
    assert "wandb sync" in text
    succeeds(tmp_path, "evaluate", "methods=[mean,max]")
    runs = logged(tmp_path)
    trained = [run for run in runs if run["job"] == "train"]
    assert (
        sorted(run["exit"] for run in trained) == [0, 0, 1, 1] and len({run["group"] for run in trained}) == 2
    )
    for metrics in finished(tmp_path):
        (run,) = (run for run in trained if not run["exit"] and run["config"]["fold"] == metrics["fold"])
        assert [row["epoch"] for row in run["history"]] == [1, 2, 3] and run["summary"]["auroc"] == metrics[
            "auroc"
        ]
        assert run["config"]["config"]["optimizer"]["lr"] == 5e-4
    (report,) = (run["history"][0] for run in runs if run["job"] == "evaluate")
    assert any(key.startswith("figures/") for key in report)

    # What would be uploaded. An artifact's local path tells the client where its file is, and stays here.
    sent = [
        file.read_bytes()
        for file in tmp_path.glob("multirun/wandb/offline-run-*/files/**/*")
        if file.is_file()
    ]
    for file in tmp_path.glob("multirun/wandb/offline-run-*/*.wandb"):
        sent += [
            record.SerializeToString() for record in wandb_records(file) if not record.HasField("artifact")
        ]
    assert not any(
        private.encode() in content for content in sent for private in ("slide00", "patient00", tmp_path.name)
    )

    # The dashboard asks only for what was logged, and survives its library's own models.
    view = workspace("team", "slidebench", "auroc")
    spec = json.loads(view._to_model().spec.model_dump_json(by_alias=True))
    sections = type(view)._from_model(view._to_model()).sections
    assert [len(section.panels) for section in sections] == [2, 2, 2, 6, 0]  # W&B adds Hidden Panels
    assert "tables/retrieval_tests" in json.dumps(spec)
    bars, lines, points, _ = (section.panels for section in view.sections)
    assert all(
        panel.groupby.name in run["config"] and panel.metrics[0].name in run["summary"] for panel in bars
    )
    assert all({panel.x, *panel.y} <= run["history"][0].keys() for panel in lines)
    assert all({panel.x.name, panel.y.name} <= run["summary"].keys() for panel in points)
    assert {f"tables/{name}" for name in TABLES if name != "aggregator_tests"} <= report.keys()


def test_a_service_that_never_answers_does_not_stop_training(cohort, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"WANDB_API_KEY": "0" * 40, "WANDB_BASE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        assert "logged offline" in succeeds(tmp_path, *TRAIN, "aggregator=mean", env=env)
    assert len(finished(tmp_path)) == len(logged(tmp_path)) == 1


def test_the_dashboard_needs_a_login(tmp_path):
    assert "wandb login" in fails(tmp_path, "dashboard", "logger.entity=team")
