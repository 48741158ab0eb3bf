"""What a study would do if it ran now."""

from dataclasses import dataclass

from bcbench.core.plugin_errors import convert_plugin_errors
from bcbench.engine.estimate import WorkEstimate, estimate_work
from bcbench.engine.graph import Step
from bcbench.engine.notices import list_study_notices
from bcbench.engine.plan import Plan, make_plan
from bcbench.engine.run_settings import RunSettings
from bcbench.engine.study import Study


@dataclass(frozen=True)
class Preview:
    """A study that is ready to run.

    Attributes:
        notices: What the user should know about the study's data, splits and settings.
        pending_steps: The steps that the store lacks.
        estimate: The time, memory and disk space that `pending_steps` need.
    """

    plan: Plan
    notices: list[str]
    pending_steps: list[Step]
    estimate: WorkEstimate


def preview_study(study: Study, settings: RunSettings) -> Preview:
    """Plan a study and validate its models, without running a step."""
    with convert_plugin_errors(prints_traceback=settings.runs_in_process):
        plan = make_plan(study, {})
        study.validate_models()
    pending_steps = plan.list_steps(settings.store)
    estimate = estimate_work(pending_steps, settings.estimate_capacity(), settings.store.root)
    return Preview(plan, list_study_notices(study), pending_steps, estimate)
