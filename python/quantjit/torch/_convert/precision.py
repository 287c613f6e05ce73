"""The `precision` argument: which of its entries counts for each layer, and what that asks for."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any

from quantjit import _core, _options
from quantjit.torch._convert.survey import Layer, Part, Survey

Setting = str | Mapping[str, Any] | None
Options = dict[str, Any]  # A setting in its long form, such as {"format": "int8"}.

LOOKUP_OPTIONS = ("ids", "on_bad_index")
LEAST_INLINE_DIM = 32
_TABLE_OPTIONS = {"format", "range_method", *LOOKUP_OPTIONS}
_LINEAR_OPTIONS = {"format", "int8_mode", "weight_scales", "weight_range"}
_LINEAR_OPTIONS |= {"weight_group", "activation_group"}
_GROUP_SIZES = (0, 32, 64, 128, 256)
_FOR_TABLES_ONLY = ("int8_inline", "float8_e4m3", "float8_e5m2")


def _checked(pattern: object, setting: object) -> dict[str, Any] | None:
    if not isinstance(pattern, str) or not isinstance(setting, str | Mapping | None):
        raise TypeError(f"precision cannot map {pattern!r} to {setting!r}")
    if setting is None:
        return None
    options = {"format": setting} if isinstance(setting, str) else dict(setting)
    if "weight_type" in options:
        options["format"] = options.pop("weight_type")
    for option, value in options.items():
        if option not in _TABLE_OPTIONS | _LINEAR_OPTIONS:
            raise ValueError(f"precision for {pattern!r} has the unknown option {option!r}")
        _check_value(option, value, f"the {option.replace('format', 'precision')} of {pattern!r}")
    return options


def _check_value(option: str, value: object, label: str) -> None:
    """A value that no layer can take is a mistake, and no reason to leave layers unconverted."""
    if option.endswith("_group"):
        if _options.size(value, label) not in _GROUP_SIZES:
            raise ValueError(f"{label} is {value}, not one of {', '.join(map(str, _GROUP_SIZES))}")
        return
    described = (fields[option] for fields in _core.descriptions().values() if option in fields)
    _options.choice(value, next(described)[1], label)


def chosen_lookups(**options: str | None) -> dict[str, Any]:
    """The options for lookups that are given, checked."""
    given = {option: value for option, value in options.items() if value is not None}
    for option, value in given.items():
        _check_value(option, value, option)
    return given


def lookups_in(options: Options) -> Options:
    return {key: options[key] for key in LOOKUP_OPTIONS if key in options}


def _why_unfit(part: Part, format: object) -> str | None:
    """Why a format that suits other layers does not suit this one."""
    if not part.layer.has_tables:
        return f"{format} is for tables" if format in _FOR_TABLES_ONLY else None
    if format == "int8_inline" and (dim := part.config.embedding_dim) < LEAST_INLINE_DIM:
        return f"its dim is {dim}, but int8_inline needs at least {LEAST_INLINE_DIM}"
    return None


class Precision:
    """A pattern covers the modules it matches and their descendants. The closest match wins."""

    def __init__(self, settings: Mapping[str, Setting] | None, survey: Survey) -> None:
        if not isinstance(settings, Mapping | None):
            raise TypeError(f"precision must be a mapping, such as {{'*': {settings!r}}}")
        self._settings = {key: _checked(key, value) for key, value in (settings or {}).items()}
        self._order = {pattern: position for position, pattern in enumerate(self._settings)}
        self._wild = [pattern for pattern in self._settings if set(pattern) & set("*?[")]
        names = [name for x in survey.layers for part in x.parts for name in part.names]
        used = {pattern for name in [*names, *survey.others] for pattern, _ in self._matches(name)}
        for pattern in self._settings:
            if pattern not in used:
                raise ValueError(f"precision names {pattern!r}, which matches no layer")

    def _matches(self, name: str) -> Iterator[tuple[str, int]]:
        """The patterns that cover a name, each with the number of dotted parts that it needs.

        For the name "a.b.fc" that is 0 for `*`, 1 for `a` and 3 for `*.fc`.
        """
        prefixes = ["", *accumulate(name.split("."), "{}.{}".format)]
        yield from ((p, depth) for depth, p in enumerate(prefixes) if p in self._settings)
        for pattern in self._wild:
            depths = [depth for depth, p in enumerate(prefixes) if fnmatchcase(p, pattern)]
            yield from ((pattern, depth) for depth in depths[:1])

    def _winner(self, names: list[str]) -> str | None:
        def rank(match: tuple[str, int]) -> tuple[int, ...]:
            pattern, depth = match
            return pattern in names, depth, len(pattern.replace("*", "")), self._order[pattern]

        matches = [match for name in names for match in self._matches(name)]
        return max(matches, key=rank)[0] if matches else None

    def names_in_full(self, layer: Layer) -> bool:
        names = [*layer.names, *(name for part in layer.parts for name in part.names)]
        return any(name in self._settings for name in names)

    def options_for(self, part: Part) -> Options | None:
        """What is asked of this part, or None if it is to be left alone.

        A pattern may cover both tables and linear layers, so each passes over what is meant for
        the other. A full name means a single layer, for which such an option is a mistake.
        """
        pattern = self._winner(part.names)
        if (options := {} if pattern is None else self._settings[pattern]) is None:
            return None
        known = _TABLE_OPTIONS if part.layer.has_tables else _LINEAR_OPTIONS
        mistake = _why_unfit(part, options.get("format"))
        if part.layer.kind in ("conv", "norm"):
            known, is_float32 = set(), options == {"format": "float32"}
            mistake = None if is_float32 else "its precision can only be float32 or None"
        elif mistake:
            known = known - {"format"}
        elif unknown := options.keys() - known:
            mistake = f"this layer has no option {min(unknown)!r}"
        if mistake and pattern in part.names:
            raise ValueError(f"{part.name or 'the model'}: {mistake}")
        return {key: value for key, value in options.items() if key in known}
