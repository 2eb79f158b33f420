"""Loads pickles that hold plain data, and refuses any that could run code.

A pickle calls whatever it names. Only the names that NumPy, pandas, Arrow and the standard library
use to put their own values together again are let through, and ours.
"""

import io
import pickle
import sys
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

# By package, since the private module that defines a name changes between releases.
_PLAIN = {
    "builtins": "bytearray complex frozenset range set slice",
    "collections": "OrderedDict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "pathlib": "PosixPath PurePosixPath",
    "numpy": "_frombuffer _reconstruct dtype ndarray scalar",
    "zoneinfo": "ZoneInfo",
    "pyarrow": """_reconstruct_table _restore_array chunked_array field list_ py_buffer schema
        timestamp type_for_alias""",
    "pandas": """DataFrame Series BlockManager SingleBlockManager _unpickle_block
        Index RangeIndex MultiIndex CategoricalIndex DatetimeIndex TimedeltaIndex PeriodIndex
        IntervalIndex _new_Index _new_DatetimeIndex _new_IntervalIndex
        __pyx_unpickle_NDArrayBacked __pyx_unpickle_IntervalMixin
        ArrowExtensionArray ArrowDtype ArrowStringArray StringArray StringDtype
        Categorical CategoricalDtype Interval IntervalArray IntervalDtype NA
        DatetimeArray DatetimeTZDtype TimedeltaArray Period PeriodArray PeriodDtype
        _unpickle_timestamp _timedelta_unpickle _nat_unpickle
        Nano Micro Milli Second Minute Hour Day BusinessDay Week
        MonthBegin MonthEnd QuarterBegin QuarterEnd YearBegin YearEnd
        BooleanArray BooleanDtype FloatingArray Float32Dtype Float64Dtype
        IntegerArray Int8Dtype Int16Dtype Int32Dtype Int64Dtype
        UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype""",
    "sweeps": "Data JsonText",
}


class NotPlainError(pickle.UnpicklingError):
    """A pickle names something other than plain data, or is damaged."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):
            return _time_zone_maker
        package = module.partition(".")[0]
        if name in _PLAIN.get(package, "").split():
            import_module(package)
            # Importing a module runs it, so only those that come with their package count.
            if name in getattr(sys.modules.get(module), "__dict__", ()):
                return vars(sys.modules[module])[name]
        raise NotPlainError(f"it names {module}.{name}")


def _time_zone_maker(owner: Any, name: str) -> Any:
    """All that `getattr` may do. A time zone is pickled as a call of its class's method."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise NotPlainError(f"it names the attribute {name}")
    return lambda key, _: ZoneInfo(key)


def load_plain(content: bytes) -> Any:
    """Like `pickle.loads`. Raises NotPlainError rather than run or import anything else."""
    try:
        return _PlainUnpickler(io.BytesIO(content)).load()
    except NotPlainError:
        raise
    except Exception as error:
        raise NotPlainError(f"it is damaged: {error!r}") from None


def is_plain(content: bytes) -> bool:
    try:
        load_plain(content)
    except NotPlainError:
        return False
    return True
