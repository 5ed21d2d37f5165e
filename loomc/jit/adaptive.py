"""Joins a kernel's launches to their sites, and says what has become of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, starmap
from typing import Any, NamedTuple

from loomc.driver.job import Job
from loomc.jit.launch_facts import GRID, Facts, Parameters
from loomc.jit.sites import Site
from loomc.jit.variants import KernelVariant
from loomc.runtime.device import Buffer, Device, Pipeline

#: With more sites than this, those that have no variant are forgotten.
_MOST_SITES = 256


class Route(NamedTuple):
    """How launches with some arguments run: by the general pipeline, unless their site has a better one."""

    pipeline: Pipeline
    site: Site | None


class Sites:
    """Those of one kernel."""

    def __init__(self, entry: Mapping[str, Any], variant: KernelVariant | None) -> None:
        """`entry` is the kernel's reflection, and `variant` is None if it cannot be compiled again."""
        self._parameters, self._variant, self._budget = Parameters(entry), variant, count()
        self._sites: dict[tuple[object, ...], Site] = {}

    def obstacle(self, device: Device) -> str:
        """Why the kernel is never specialised on a device, or "" if it may be."""
        if self._variant is None:
            return "it is a .spv file that runs unchanged"
        builds = self._variant.builds
        if not builds.asked.specialize or builds.asked.opt < 2:
            return "its options turn that off"
        if device.kind not in ("vulkan", "cuda"):
            return f"the {device.kind} device does not do that"
        if builds.first.snapshot is not None or not self._parameters.are_named:
            return "its source cannot be compiled again in another process"
        return ""

    def route(self, pipeline: Pipeline, buffers: Sequence[Buffer], noalias: bool, aligned: bool) -> Route:
        key = pipeline, *[buffers[at].nbytes for at, _ in self._parameters.storage]
        site = self._sites.get(key)
        if site is None and self._variant and not self.obstacle(pipeline.device):
            if len(self._sites) >= _MOST_SITES:
                self._sites = {key: each for key, each in list(self._sites.items()) if each.is_specialized}
            variant = self._variant._replace(noalias=noalias, aligned=aligned)
            site = self._sites.setdefault(key, Site(variant, pipeline, self._parameters, self._budget))
        return Route(pipeline, site)

    def explain(self, device: Device, more: Sequence[str]) -> str:
        """`more` is what there is to say of related kernels."""
        lines = [f"It is not specialised, since {obstacle}."] if (obstacle := self.obstacle(device)) else []
        lines += [*self.variants(device), *more]
        if not lines:
            lines = ["It is not specialised yet: it has not run for long enough, and nothing has waited for that."]
        if self._variant:
            general = self._variant._replace(noalias=True)
            job = general.builds.job_for(general.fitted(device))
            lines += ["", "The general kernel:", *_remarks(job)]
        return "\n".join(lines)

    def variants(self, device: Device) -> list[str]:
        sites = [(site, sizes) for (_, *sizes), site in list(self._sites.items()) if site.general.device is device]
        return list(chain.from_iterable(starmap(self._explain_site, sites)))

    def _explain_site(self, site: Site, sizes: Sequence[object]) -> Iterator[str]:
        buffers = ", ".join(f"{name}: {size}" for (_, name), size in zip(self._parameters.storage, sizes, strict=True))
        buffers += ", of which one is bound twice" * (not site.is_noalias)
        for variant in dict.fromkeys([*site.variants, *filter(None, [site.pending])]):
            yield f"For {_described(variant.facts)}, and bytes in {buffers}"
            specialization, candidate = variant.specialization, variant.candidate
            if specialization is None:
                yield "  runs the general kernel, since such a launch is too short to gain."
            elif variant is site.pending:
                yield "  is being specialised."
            else:
                yield f"  runs {f'the variant: {candidate.label}' if candidate else 'the general kernel'}."
                yield from (f"    {label}: {outcome}" for label, outcome in specialization.outcomes.copy().items())
                yield from _remarks(specialization.job_for(candidate.plan)) if candidate else ()
        if site.obstacle:
            yield f"A launch with bytes in {buffers} runs the general kernel, since {site.obstacle}."
        if changing := [_shown(name) or "the grid" for name in site.volatile]:
            yield f"These keep changing, and stay variables: {', '.join(changing)}."


def _shown(name: str) -> str:
    """The scalars of a Python or .flow kernel go by their own names."""
    return name.removeprefix("scalars.")


def _described(facts: Facts) -> str:
    parts = [f"{_shown(name)} = {value}" for name, value in facts.items() if name != GRID]
    grid = facts.get(GRID)
    return ", ".join([*parts, f"{' x '.join(map(str, grid[:3]))} workgroups" if grid else "any grid"])


def _remarks(job: Job) -> list[str]:
    from loomc.driver.statistics import Statistics

    with job.compiling(lambda warning: None) as compilation:
        statistics = compilation.statistics = Statistics(compilation.options.machine)
        return [f"  {line}" for line in statistics.remarks(compilation.legalized())]
