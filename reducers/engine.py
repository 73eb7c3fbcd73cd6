"""The search. It knows nothing of formats or tools.

Invariants:

- "Smaller" is the order of the tuples that `size` returns. Only a strictly smaller candidate is tested, and
  the tuples hold natural numbers, so the search ends and never grows its case.
- The best case has always been accepted, or is the start.
- Candidates are tested ahead in parallel, but taken in order: the first accepted one wins and the later ones
  are discarded. So the result does not depend on the number of jobs.
- A pass lists sites and edits them. It never tests, and never changes the program that it is given.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from triage.batches import Screen, screened, take_all
from triage.system.processes import thread_pool

T = TypeVar("T")

_FEW_SITES = 16


@dataclass(frozen=True)
class Pass(Generic[T]):
    name: str
    sites: Callable[[T], Sequence[Any]]
    edit: Callable[[T, Sequence[Any]], T | None]
    """The program with these sites changed, or None if they cannot be."""
    together: bool = True
    """Try all sites at once, then halves, and so on. Otherwise they are alternatives, tried one by one."""
    changes_meaning: bool = False
    """The edit may break a rule of an op that no checker enforces."""


def all_at_once(step: Pass[T]) -> Pass[T]:
    """Keep only a pass's first try, for an edit that makes every later test cheap and is costly to search."""

    def sites(program: T) -> list[Sequence[Any]]:
        return [found] if (found := step.sites(program)) else []

    return replace(step, sites=sites, edit=lambda program, chosen: step.edit(program, chosen[0]))


def followed_by(step: Pass[T], then: Pass[T]) -> Pass[T]:
    """Each edit of the pass, with all of another's on top."""

    def edit(program: T, chosen: Sequence[Any]) -> T | None:
        edited = step.edit(program, chosen)
        sites = then.sites(edited) if edited is not None else ()
        return then.edit(edited, sites) if edited is not None and sites else edited

    return replace(step, edit=edit)


@dataclass
class Engine(Generic[T]):
    best: T
    size: Callable[[T], tuple[int, ...]]
    accepts: Callable[[T, T, Pass[T]], bool]
    """Given the candidate, the best so far and the pass. Called from several threads."""
    jobs: int = 1
    on_better: Callable[[T], None] = lambda program: None
    on_try: Callable[[str], None] = lambda name: None
    """Told the pass's name before each test. May raise to end the search early."""
    content: Callable[[T], Hashable] | None = None
    """Equal for candidates of which only the first need be tested."""
    screen: Screen[T] = take_all

    def run(self, passes: Sequence[Pass[T]]) -> T:
        """Run the passes in a ring until none of them has anything left to offer.

        A pass that lowers the first measure of size may have opened the way for the coarser ones before it, which
        are worth more, so they come next. The pass itself has just tried all its sites, and comes last.
        """
        waiting, done = list(passes), list[Pass[T]]()
        with thread_pool(self.jobs) as pool:
            while waiting:
                step, before = waiting.pop(0), self.size(self.best)[0]
                is_again = step in done
                done.append(step)
                if self._run_pass(step, pool, is_again):
                    at = passes.index(step)
                    coarser, finer = passes[:at], passes[at + 1 :]
                    waiting = [*coarser, *finer] if self.size(self.best)[0] < before else [*finer, *coarser]
                    waiting.append(step)
        return self.best

    def _candidates(self, step: Pass[T], sites: Sequence[Any], start: int, width: int) -> Iterator[tuple[int, T]]:
        limit, seen = self.size(self.best), set()
        for at in range(start, len(sites), width):
            candidate = step.edit(self.best, sites[at : at + width])
            if candidate is None or not self.size(candidate) < limit:
                continue
            if (key := self.content(candidate) if self.content else at) not in seen:
                seen.add(key)
                yield at, candidate

    def _first_accepted(
        self, step: Pass[T], candidates: Iterator[tuple[int, T]], pool: Executor
    ) -> tuple[int, T] | None:
        """A new test starts whenever one ends, until one is accepted. Many end at once, from the journal."""
        started: list[tuple[tuple[int, T], Future[bool]]] = []
        running: set[Future[bool]] = set()
        for item in candidates:
            self.on_try(step.name)
            started.append((item, test := pool.submit(self.accepts, item[1], self.best, step)))
            running.add(test)
            ended, running = wait(running, None if len(running) >= self.jobs else 0, FIRST_COMPLETED)
            if any(each.result() for each in ended):
                break
        wait(running)
        return next((item for item, test in started if test.result()), None)

    def _run_pass(self, step: Pass[T], pool: Executor, is_again: bool) -> bool:
        """Run one pass to its end, and return whether it made progress.

        Few sites that have been through the pass before seldom go in groups, so they are tried one by one.
        """
        sites = step.sites(self.best)
        width, start, progress = len(sites) if step.together else 1, 0, False
        while sites:
            candidates = self._candidates(step, sites, start, width)
            candidates = screened(candidates, lambda many: self.screen([candidate for _, candidate in many]))
            if found := self._first_accepted(step, candidates, pool):
                (start, self.best), progress = found, True
                self.on_better(self.best)
                sites = step.sites(self.best)
                start = start if step.together else 0
            elif width == 1:
                break
            elif is_again and len(sites) <= _FEW_SITES:
                width, start = 1, 0
            else:
                width, start = (min(width, len(sites)) + 1) // 2, 0
        return progress
