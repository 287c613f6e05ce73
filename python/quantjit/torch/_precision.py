"""Which format each layer gets."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from quantjit import _core, _options

Setting = str | Mapping[str, Any] | None

LOOKUP_OPTIONS = ("ids", "on_bad_index")
_TABLE_OPTIONS = ("format", "range_method", *LOOKUP_OPTIONS)
_LINEAR_OPTIONS = (
    "format",
    "weight_group",
    "activation_group",
    "weight_scales",
    "weight_range",
    "int8_mode",
)
# One scale for a whole row of weights is too coarse at 4 bits.
_INT4_GROUP = 32
_GROUP_SIZES = (0, 32, 64, 128, 256)
_LEAST_INLINE_DIM = 32
_INT8_TERM_BYTES = 8
_FOR_TABLES_ONLY = ("int8_inline", "float8_e4m3", "float8_e5m2")


def _matches(pattern: str, name: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _depth_of_match(pattern: str, name: str) -> int:
    """How many of the name's dotted parts the pattern needs before it matches.

    For the name "a.b.fc" that is 0 for `*`, 1 for `a` and 3 for `*.fc`. The deepest match wins.
    """
    parts = name.split(".")
    depths = range(len(parts) + 1)
    return next((n for n in depths if fnmatchcase(".".join(parts[:n]), pattern)), 0)


def _checked(pattern: object, setting: object) -> dict[str, Any] | None:
    if not isinstance(pattern, str) or not isinstance(setting, str | Mapping | None):
        raise TypeError(f"precision cannot map {pattern!r} to {setting!r}")
    if setting is None:
        return None
    options = {"format": setting} if isinstance(setting, str) else dict(setting)
    if "weight_type" in options:
        options["format"] = options.pop("weight_type")
    for option, value in options.items():
        if option not in _TABLE_OPTIONS + _LINEAR_OPTIONS:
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


def goes_beyond_rows(lookups: Mapping[str, Any]) -> bool:
    """Whether a table with these options takes ids that PyTorch's would refuse."""
    return lookups.get("ids") == "modulo" or lookups.get("on_bad_index") == "skip"


class Precision:
    """A pattern covers the modules it matches and their descendants. The closest match wins."""

    def __init__(self, settings: Mapping[str, Setting] | None, names: Iterable[str]) -> None:
        if not isinstance(settings, Mapping | None):
            raise TypeError(f"precision must be a mapping, such as {{'*': {settings!r}}}")
        self._settings = {key: _checked(key, value) for key, value in (settings or {}).items()}
        names = list(names)
        for pattern in self._settings:
            if not any(_matches(pattern, name) for name in names):
                raise ValueError(f"precision names {pattern!r}, which matches no layer")

    def _winner(self, names: list[str]) -> str | None:
        covering = [p for p in self._settings if any(_matches(p, name) for name in names)]

        def rank(pattern: str) -> tuple[bool, int, int]:
            depth = max(_depth_of_match(pattern, name) for name in names)
            return pattern in names, depth, len(pattern.replace("*", ""))

        return max(reversed(covering), key=rank, default=None)  # The last one wins a tie.

    def setting_of(self, names: list[str]) -> dict[str, Any] | None:
        """The entry that counts for a layer. It is empty if there is none."""
        pattern = self._winner(names)
        return {} if pattern is None else self._settings[pattern]

    def names_in_full(self, names: list[str]) -> bool:
        return any(name in self._settings for name in names)

    def leaves_alone(self, names: list[str]) -> bool:
        pattern = self._winner(names)
        return pattern is not None and self._settings[pattern] is None

    def _options(self, names: list[str], known: tuple[str, ...]) -> dict[str, Any]:
        pattern = self._winner(names)
        options = {} if pattern is None else self._settings[pattern] or {}
        # A pattern may cover both tables and linear layers, so each ignores the options of the
        # other. A full name means a single layer, for which such an option is a mistake.
        if pattern in names and (unfit := set(options).difference(known)):
            raise ValueError(f"this layer has no option {unfit.pop()!r}")
        return {key: options[key] for key in known if key in options}

    def beside_format(self, names: list[str], is_linear: bool) -> dict[str, Any] | None:
        """The options that are given for a layer, or None if its format is not open to choice."""
        setting = self.setting_of(names)
        if setting is None or "format" in setting:
            return None
        try:
            return self._options(names, _LINEAR_OPTIONS if is_linear else _TABLE_OPTIONS)
        except ValueError:  # Building the layer reports this, with its name.
            return None

    def require_float32(self, names: list[str]) -> None:
        for name in names:
            if self._settings.get(name) not in (None, {"format": "float32"}):
                raise ValueError("its precision can only be float32 or None")

    def for_lookups(self, names: list[str]) -> dict[str, Any]:
        """Arguments for `EmbeddingBag`."""
        options = self._options(names, _TABLE_OPTIONS)
        return {key: options[key] for key in LOOKUP_OPTIONS if key in options}

    def for_table(self, names: list[str], dim: int, dtype: str) -> dict[str, Any]:
        """Arguments for `EmbeddingTable.quantize`, for a table that now has this type."""
        # In a narrow row, int8's scale and bias would take more room than the codes save.
        would_grow = dim + _INT8_TERM_BYTES > dim * (4 if dtype == "float32" else 2)
        default = dtype if would_grow else "int8"
        options = {"format": default} | self._options(names, _TABLE_OPTIONS)
        options = {key: value for key, value in options.items() if key not in LOOKUP_OPTIONS}
        if options["format"] == "int8_inline" and dim < _LEAST_INLINE_DIM:
            if (pattern := self._winner(names)) in names:
                raise ValueError(
                    f"precision asks for int8_inline in {pattern!r}, whose dim is {dim}, "
                    f"but that format needs at least {_LEAST_INLINE_DIM}"
                )
            options["format"] = default
        return options

    def for_linear(self, names: list[str]) -> dict[str, Any]:
        """Arguments for `Linear`."""
        options = self._options(names, _LINEAR_OPTIONS)
        options["weight_type"] = options.pop("format", "int8")
        # The format is for tables, and a pattern that is meant for those may cover this layer too.
        if options["weight_type"] in _FOR_TABLES_ONLY and self._winner(names) not in names:
            options["weight_type"] = "int8"
        if options["weight_type"] == "int4":
            options.setdefault("weight_group", _INT4_GROUP)
        return options
