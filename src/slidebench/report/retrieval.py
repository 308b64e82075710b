"""The report's half on retrieval."""

from functools import partial

import numpy as np
import pandas as pd

from mil.errors import count, listing
from retrieval.results import KEYS
from retrieval.scoring import KS
from slidebench.figures import retrieval as figures
from slidebench.report import hospital
from slidebench.report.page import Report, Section
from slidebench.report.words import pretraining_caution, titled
from slidebench.stats import retrieval as stats
from slidebench.study.study import Study

_HEADLINE = "exclude == 'patient' and unit == 'patient' and k == @k"
_RAREST = 12


def add(report: Report, studies: list[Study]) -> None:
    report.save("retrieval", pd.DataFrame(columns=[*KEYS, "macro_f1"]))
    report.save("retrieval_tests", pd.DataFrame(columns=stats.TEST_COLUMNS))
    report.save(
        "neighbours",
        pd.DataFrame(columns=["method", "exclude", "query", "rank", "slide_id", "distance"]),
        has_ids=True,
    )
    for position, study in enumerate(studies):
        _Retrieval(report, study).add(position)


class _Retrieval:
    def __init__(self, report: Report, study: Study) -> None:
        self.report, self.study, self.results, self.baseline = report, study, study.results, study.baseline
        self.name = titled(study.cohort.name, study.cohort.synthetic)
        samples = stats.bootstrap(self.results)
        self.scores = stats.with_intervals(self.results.scores, samples)
        self.summary, self.tests = (
            stats.summary(self.scores),
            stats.tests(self.scores, samples, self.baseline),
        )
        self.methods = self.results.methods()

    def save(self, name: str, frame: pd.DataFrame, has_ids: bool = False) -> None:
        self.report.save(
            name, frame.assign(dataset=self.study.cohort.name, synthetic=self.study.cohort.synthetic), has_ids
        )

    def figure(self, section: Section, kind: str, title: str, caption: str, draw: partial) -> None:
        self.report.figure(
            section, f"{kind}/{self.study.cohort.name}", f"{title} on {self.name}", caption, draw
        )

    def add(self, position: int) -> None:
        cohort = self.study.cohort
        self.report.find(self.verdict())
        if (check := hospital.add(self.report, self.study, self.name, position)) is not None:
            self.save("hospital_check", check)
            self._across_hospitals()
        for caution in (
            pretraining_caution(self.name, sorted(set(self.methods.encoder) - {"several"}))
            if cohort.from_tcga
            else []
        ):
            self.report.find(caution, caution=True)
        for name, table in (
            ("retrieval", self.scores),
            ("retrieval_tests", self.tests),
            ("retrieval_summary", self.summary),
        ):
            self.save(name, table)
        self.save("retrieval_methods", self.methods)
        self.save("retrieval_diagnoses", self.results.diagnoses)
        self.save("retrieval_confusions", confusions := self.results.confusions())
        self.save("neighbours", self.results.neighbours(), has_ids=True)
        self.save("dropped", pd.DataFrame(cohort.dropped, columns=["slide_id", "reason"]), has_ids=True)
        self._overview(self.report.section(f"Retrieval on {self.name}"))
        for k in KS:
            section = self.report.section(f"Retrieval on {self.name}: top-{k}")
            self._organs(section, k)
            self._diagnoses(section, k, confusions.query("k == @k and method == @self.baseline"))

    def _versus(self, exclude: str) -> str:
        tests = self.tests.query("exclude == @exclude and unit == 'patient' and k == 1")
        if tests.empty:
            return ""
        how = (
            "a paired bootstrap over patients"
            if tests.n.iloc[0] < stats.FEW_ORGANS
            else "a paired t-test over organs"
        )
        parts = [
            f"{listing((f'{row.method} ({row.mean_difference:+.3f})' for row in own.itertuples()), 20)}"
            f" {'is' if len(own) == 1 else 'are'} {verdict}"
            for verdict, own in tests[tests.verdict.isin(["better", "worse"])].groupby("verdict")
        ]
        return (
            f" Against {self.baseline}, by {how} with Holm's correction,"
            f" {'; '.join(parts) or 'no method differs clearly'}."
        )

    def _leader(self, exclude: str) -> str:
        scores = self.summary.query("exclude == @exclude and unit == 'patient' and k == 1").set_index(
            "method"
        )["mean"]
        supervised = " (supervised)" * bool(self.methods.set_index("method").supervised[scores.idxmax()])
        return (
            f"{scores.idxmax()}{supervised} has {'the highest' if len(scores) > 1 else 'a'} top-1 macro-F1 by"
            f" patient, {scores.max():.3f}"
        )

    def verdict(self) -> str:
        organs = count(self.study.cohort.slides.organ.nunique(), "organ")
        return (
            f"In retrieval on {self.name}, {self._leader('patient')} over {organs}.{self._versus('patient')}"
        )

    def _across_hospitals(self) -> None:
        if (self.tests.exclude == "site").any():
            self.report.find(
                f"Across hospitals on {self.name}, {self._leader('site')}.{self._versus('site')}"
            )

    def _overview(self, section: Section) -> None:
        slides = self.study.cohort.slides
        section.text(
            f"{count(len(slides), 'slide')} of {count(slides.patient_id.nunique(), 'patient')}, with"
            f" {count(slides.groupby(['organ', 'label']).ngroups, 'diagnosis', 'diagnoses')}. Every slide"
            " queries all others of its organ, except its own patient's. All methods search the same slides."
        )
        for note in self.study.cohort.notes:
            section.text(note)
        notes: dict[str, list[str]] = {}
        for searched in self.results.searches:
            for note in searched.notes:
                notes.setdefault(note, []).append(searched.pipeline.name)
        for note, names in notes.items():
            section.text(f"{listing(names, 20)}: {note}")
        section.table(
            pd.DataFrame(self.study.skipped.items(), columns=["method", "reason"]),
            "Methods that were not run.",
        )
        section.table(
            self.methods.rename(columns={"encoder": "tile encoder"}),
            "The methods. Supervised ones learn from labels, but never from the query's patient.",
        )
        caption = (
            "Time to encode and search when that was first done, and the size of a slide's representation."
        )
        self.figure(section, "retrieval_cost", "Cost", caption, partial(figures.cost, self.methods))
        section.table(
            self.summary,
            "Mean over organs with its 95% t interval, for every condition. One organ allows no interval.",
            folded=True,
        )
        section.table(
            self.tests,
            f"Tests against {self.baseline} for every condition. The control has no bootstrap.",
            folded=True,
        )

    def _organs(self, section: Section, k: int) -> None:
        scores, tests = self.scores.query(_HEADLINE), self.tests.query(_HEADLINE)
        organs = scores.pivot(index="organ", columns="method", values="macro_f1")[list(self.methods.method)]
        caption = (
            "Macro-F1 by patient: mean ± sd, with a dot per organ. Brackets mark differences from"
            f" {self.baseline} after Holm's correction (* 0.05, ** 0.01, *** 0.001)."
        )
        self.figure(
            section,
            f"bars_top{k}",
            f"Top-{k} macro-F1",
            caption,
            partial(figures.bars, organs, self.baseline, stats.deciding_p(tests).set_axis(tests.method)),
        )
        section.table(
            tests.drop(columns=["baseline", *stats.CONDITION]),
            f"Two-sided tests against {self.baseline}. With fewer than {stats.FEW_ORGANS} organs the"
            " bootstrap gives the verdict.",
        )
        self.figure(
            section,
            f"organs_top{k}",
            f"Top-{k} macro-F1",
            "Macro-F1 by patient in each organ, with the best in bold.",
            partial(figures.heatmap, organs),
        )
        if len(organs) > 2:
            self.figure(
                section,
                f"radar_top{k}",
                f"Top-{k} macro-F1",
                "The same scores, with an axis per organ.",
                partial(figures.radar, organs),
            )
        else:
            section.text("The radar plot is not available: it needs three organs.")
        section.table(
            scores[["method", "organ", "macro_f1", "ci_low", "ci_high"]],
            "Each organ's score with its 95% bootstrap interval over patients.",
            folded=True,
        )

    def _diagnoses(self, section: Section, k: int, confusions: pd.DataFrame) -> None:
        diagnoses = self.results.diagnoses.query(_HEADLINE)
        table = diagnoses.pivot(index=["organ", "diagnosis"], columns="method", values="f1")[
            list(self.methods.method)
        ]
        table.index = [f"{organ} {diagnosis}" for organ, diagnosis in table.index]
        views = {"diagnoses": ("of every diagnosis", table)}
        if table.shape[1] > 1:
            won = {
                "organs": stats.wins(self.scores.query(_HEADLINE), "macro_f1", ["organ"]),
                "diagnoses": stats.wins(diagnoses, "f1", ["organ", "diagnosis"]),
            }
            wins = pd.DataFrame(won).rename_axis("method").reset_index()
            self.save("retrieval_wins", wins.assign(k=k))
            self.figure(
                section,
                f"wins_top{k}",
                f"Top-{k} wins",
                "How often each method is best. Ties count for each, except at 0 or 1.",
                partial(figures.wins, wins),
            )
            lead = table[self.baseline].round(2) - table.drop(columns=self.baseline).max(axis=1).round(2)
            views |= {
                "baseline_behind": (f"where {self.baseline} is not best", table[lead < 0]),
                "baseline_ahead": (f"where {self.baseline} alone is best", table[lead > 0]),
            }
        for kind, (which, rows) in views.items():
            if len(rows):
                self.figure(
                    section,
                    f"{kind}_top{k}",
                    f"Top-{k} F1 {which}",
                    f"F1 by patient {which}, at two decimals.",
                    partial(figures.heatmap, rows),
                )
            else:
                section.text(f"There is no diagnosis {which}.")
        own = diagnoses[diagnoses.method == self.baseline]
        self._quadrants(section, k, own)
        rarest = own.nsmallest(_RAREST, "support")[["organ", "diagnosis"]]
        caption = (
            f"What {self.baseline} took the rarest diagnoses for. The number of patients is in brackets."
        )
        self.figure(
            section,
            f"rarest_top{k}",
            f"Top-{k} predictions for the rarest diagnoses",
            caption,
            partial(figures.mistaken, rarest.merge(confusions)),
        )

    def _quadrants(self, section: Section, k: int, own: pd.DataFrame) -> None:
        support, f1 = (stats.threshold(own[column].to_numpy()) for column in ("support", "f1"))
        caption = (
            f"F1 of {self.baseline} against each diagnosis's support. Each threshold divides a two-component"
            " Gaussian mixture."
        )
        if support is None or f1 is None:
            caption += (
                " A missing one is not available: it needs six distinct values that fall into two groups."
            )
        else:
            quadrant = np.where(own.support > support, "common, ", "rare, ").astype(object) + np.where(
                own.f1 > f1, "high F1", "low F1"
            )
            table = own[["organ", "diagnosis", "support", "f1"]].assign(quadrant=quadrant)
            self.save("retrieval_quadrants", table.assign(k=k, support_threshold=support, f1_threshold=f1))
            caption += (
                " "
                + listing(
                    (f"{name}: {n}" for name, n in table.quadrant.value_counts().items()), separator="; "
                ).capitalize()
                + "."
            )
        self.figure(
            section,
            f"support_top{k}",
            f"Top-{k} F1 and support",
            caption,
            partial(figures.support, own, support, f1),
        )
