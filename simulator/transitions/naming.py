"""Which column plays which role, whatever its author called it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.table import Overrides

_OBSERVATION = ("obs", "observation", "observations", "state", "states", "s")
_MASKS = ("actionmask", "actionmasks")


def _spell(patterns: str, words: Iterable[str]) -> str:
    return " ".join(pattern.format(word) for pattern in patterns.split() for word in words)


# Names are compared in lower case, with everything but their letters removed.
_ALIASES = {
    "obs": _spell("{} {}t current{} cur{} curr{} previous{} prev{} old{}", _OBSERVATION),
    "next_obs": _spell("next{} {}next new{} {}new {}prime {}tp", _OBSERVATION),
    "action": "action actions act acts a at actiont actiontaken",
    "continuous_action": "continuousaction continuousactions",
    "discrete_action": "discreteaction discreteactions",
    "reward": "reward rewards rew rews r rt rewardt environmentrewards",
    "done": "done dones d isdone episodeend episodeends episodedone",
    "terminated": "terminated terminateds terminal terminals termination terminations isterminal",
    "interrupted": "interrupted",  # And all that `_TIME_LIMIT_FLAG` matches.
    "last": "last",
    "has_next_obs": "hasnextobs",
    "episode_start": "episodestart episodestarts isfirst",
    "episode": "episode episodes episodeid episodeindex episodenumber ep trajectory trajectoryid",
    "agent": "agent agentid agentindex agentname envid envindex envidx playerid workerid",
    "step": "step stepid stepindex stepidx stepnumber timestep episodestep t steps timesteps globalstep frameid tick",
    "time": "timestamp datetime createdat",
    "action_masks": _spell("{}", _MASKS),
    "next_action_masks": _spell("next{} {}next", _MASKS),
    "continuous": "continuous",
    "branches": "branches",
    "action_names": "actionnames",
}
_ROLE_OF = {alias: role for role, aliases in _ALIASES.items() for alias in aliases.split()}
# These count only where nothing above fills the role.
_SUPERVISED = {"obs": ("features", "feature", "inputs", "input", "images"), "action": ("label", "labels", "target")}
_TIME_LIMIT_FLAG = re.compile(
    r"(infos?|next)?(is|was|hit|ep|episode)?(timelimit)?"
    r"(trunc(ated|ation)?s?|timed?outs?|interrupted|timelimit(reached|hit|exceeded)?|maxsteps?reached)(flag)?"
)
_TIME_LIMIT_WORD = re.compile(r"trunc|timed?out|timelimit|interrupt|outoftime|steplimit")
_STATISTIC = re.compile(r"prob|logp|logit|mean|std|value|name|space|shape|dim|mask")
"""What ends a name such as `action_log_prob`, which describes a vector and is no part of it."""

SENSOR_ROLES = ("obs", "next_obs")
ACTION_ROLES = ("continuous_action", "discrete_action", "action")
MASK_ROLES = ("action_masks", "next_action_masks")
ID_ROLES = ("episode", "agent")
ORDER_ROLES = ("step", "time")
"""These only tell the order of the rows, and are ignored where they hold something else."""
SPACE_ROLES = ("continuous", "branches", "action_names")
"""These describe the whole file, not one row."""
_WIDE_ROLES = SENSOR_ROLES + ACTION_ROLES + MASK_ROLES
_JOINT_ROLES = ("interrupted", "agent", *ORDER_ROLES)
"""Several columns of these are no conflict."""


class Name(NamedTuple):
    """`Next Obs_1_20` has the stem `nextobs` and the numbers (1, 20); `observations/goal` has the key `goal`."""

    stem: str
    numbers: tuple[int, ...]
    key: str
    text: str


Roles = dict[str, list[Name]]


def parse(text: str) -> Name:
    plain = re.sub(r"['\u2019\u2032]|(?<=t)\+1|(?<=tp)1", "next", text.casefold()).replace("tpnext", "next")
    plain = re.sub(r"(?<![a-z])tnext", "next", plain)
    head, *keys = re.split(r"[/.](?=_*[^\W\d])", plain, maxsplit=1)
    if not keys or _letters(plain) in _ROLE_OF:
        head, keys = plain, [""]
    return Name(_letters(head), tuple(int(digits) for digits in re.findall(r"[0-9]{1,9}", plain)), keys[0], text)


def _letters(text: str) -> str:
    return re.sub(r"[\W\d_]+", "", text)


def speaks_of_time_limit(text: str) -> bool:
    return bool(_TIME_LIMIT_WORD.search(_letters(text.casefold())))


def is_gym_time_limit(text: str) -> bool:
    """Gym's `TimeLimit.truncated` is true only where the episode did not terminate."""
    return "timelimittrunc" in _letters(text.casefold())


def is_sparse(text: str) -> bool:
    """A key of Gym's `info` is there only in the rows where it applies."""
    return text.casefold().startswith("info") or is_gym_time_limit(text)


def _role_of(name: Name) -> str | None:
    role = _ROLE_OF.get(name.stem)
    if role in _WIDE_ROLES:
        return role
    if not name.numbers and _TIME_LIMIT_FLAG.fullmatch(_letters(name.text.casefold())):
        return "interrupted"
    return None if name.numbers or name.key else role


def assign(names: Iterable[str], overrides: Overrides) -> Roles:
    """The columns of each role, in order. Columns without a role are ignored."""
    return _assign(tuple(names), tuple(overrides.items()))


def check_unused(names: Iterable[str], overrides: Overrides) -> list[str]:
    """Refuse a column without a role that would change what the others mean. Returns notices of lesser doubts."""
    return _check_unused(tuple(names), tuple(overrides.items()))


def count_known(names: Iterable[str], overrides: Overrides) -> int:
    """How many of these could be columns that have a role."""
    chosen = {parse(name).stem for choice in overrides.values() for name in choice.split(",")}
    known = {*_ROLE_OF, *_SUPERVISED["obs"], *_SUPERVISED["action"], "x", "y", *chosen} - {""}
    return sum(name.stem in known or _role_of(name) is not None for name in map(parse, names))


def missing_column(role: str, names: Iterable[str], why: str = "") -> InputError:
    return InputError(f"no {role} column among {listing(names)}{why}; name it with --column {role}=NAME")


def listing(names: Iterable[str], most: int = 30) -> str:
    shown = [name if name.isprintable() and len(name) < 40 else repr(name[:40]) for name in names if name]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return f"({', '.join(shown[:most])}{more})"


@lru_cache(maxsize=4)  # A folder repeats the same names thousands of times.
def _assign(texts: tuple[str, ...], overrides: tuple[tuple[str, str], ...]) -> Roles:
    if len(texts) > limits.COLUMNS:
        raise InputError(f"it has more than the limit of {limits.COLUMNS:,} columns")
    names = [parse(text) for text in texts]
    chosen = _choose(names, overrides)
    taken = {name.text for group in chosen.values() for name in group}
    free = [name for name in names if name.text not in taken]
    roles: Roles = defaultdict(list)
    for name in free:
        if (role := _role_of(name)) and role not in chosen:
            roles[role].append(name)
    found = {*roles, *chosen}
    if found.intersection(ACTION_ROLES):
        found.add("action")
    fallbacks = {role: stems for role, stems in _SUPERVISED.items() if role not in found}
    if "obs" in fallbacks and "action" in fallbacks and "reward" not in found:  # Elsewhere x and y are positions.
        fallbacks = {"obs": (*fallbacks["obs"], "x"), "action": (*fallbacks["action"], "y")}
    for role, stems in fallbacks.items():
        roles[role] = [name for name in free if name.stem in stems]
    ordered = {role: group if role in _JOINT_ROLES else _in_order(role, group) for role, group in roles.items()}
    return {role: group for role, group in (ordered | chosen).items() if group}


@lru_cache(maxsize=4)
def _check_unused(texts: tuple[str, ...], overrides: tuple[tuple[str, str], ...]) -> list[str]:
    roles = _assign(texts, overrides)
    chosen = {_role_of(parse(target)._replace(numbers=())) for target, _ in overrides}
    used = {name.text for group in roles.values() for name in group}
    unused = [text for text in texts if text not in used]
    doubts = []
    if "interrupted" not in chosen and (flags := list(filter(speaks_of_time_limit, unused))):
        if "interrupted" not in roles:
            raise InputError(
                f"{flags[0]!r} may mark time limits, which are not terminations; "
                "say so with --column interrupted=NAME, or ignore it with --column interrupted=none"
            )
        doubts.append(f"took the time limits from {roles['interrupted'][0].text!r}, and ignored {listing(flags)}")
    for role in (*SENSOR_ROLES, *ACTION_ROLES):
        if role in roles and role not in chosen:
            first = roles[role][0]
            if parts := [text for text in unused if _extends(text, first.stem)]:
                family = re.sub(r"[\W\d_]+$", "", first.text)
                remedy = f"--column {role}={','.join([family, *parts[:8], *['...'] * (len(parts) > 8)])}"
                if first.numbers:
                    raise InputError(
                        f"{listing(parts)} may be part of {role}, like {first.text!r}; "
                        f"include them with {remedy}, or leave them out with --column {role}={family}"
                    )
                doubts.append(f"ignored {listing(parts)}; {remedy} would include them")
    return doubts


def _extends(text: str, stem: str) -> bool:
    """Whether `text` is `stem` and then further words, as `obs_speed` or `obsSpeed`."""
    words = [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]
    return stem in accumulate(words[:-1]) and not _STATISTIC.match(words[-1]) and not speaks_of_time_limit(text)


def _choose(names: list[Name], overrides: tuple[tuple[str, str], ...]) -> Roles:
    chosen: Roles = {}
    for target, choice in sorted(overrides, key=lambda override: parse(override[0])):
        wanted = parse(target)
        role = _role_of(wanted._replace(numbers=()))
        if role is None:
            raise InputError(f"--column {target}={choice}: the role must be one of {', '.join(_ALIASES)}")
        parts = [] if choice == "none" else choice.split(",")
        if any(name.text == choice for name in names):
            parts = [choice]
        picked = [name for part in parts for name in _pick(role, part.strip(), names)]
        if wanted.numbers:  # The role says which sensor this is.
            picked = [name._replace(numbers=(wanted.numbers[0], 0)) for name in picked]
        chosen.setdefault(role, []).extend(picked)
    texts = [name.text for group in chosen.values() for name in group]
    if len(set(texts)) < len(texts):
        raise InputError("--column names the same column twice")
    for role, group in chosen.items():
        if len(group) > 1 and role not in _WIDE_ROLES + _JOINT_ROLES:
            raise InputError(f"--column {role} must name one column, not {listing(name.text for name in group)}")
    return chosen


def _pick(role: str, text: str, names: list[Name]) -> list[Name]:
    """The column that the user named, or the numbered columns that share that name."""
    wanted = parse(text)
    exact = [name for name in names if name.text == text] or [name for name in names if name[:3] == wanted[:3]]
    family = [name for name in names if name.stem == wanted.stem and not (wanted.numbers or wanted.key)]
    if not (exact or family):
        raise InputError(f"--column {role}={text}: no such column among {listing(name.text for name in names)}")
    return _in_order(role, exact or family)


def _in_order(role: str, group: list[Name]) -> list[Name]:
    group = sorted(group, key=lambda name: (re.sub(r"\d+", "", name.key), name.numbers))
    for one, other in pairwise(group):
        distinct = (one.key and one.key != other.key) or other.numbers[: len(one.numbers)] != one.numbers
        if one.stem != other.stem or bool(one.key) != bool(other.key) or not distinct:
            raise InputError(f"both {one.text!r} and {other.text!r} could be {role}; choose with --column {role}=NAME")
        if not one.key and one.numbers[:-1] == other.numbers[:-1] and other.numbers[-1] > one.numbers[-1] + 1:
            raise InputError(f"a column is missing between {one.text!r} and {other.text!r}")
    return group
