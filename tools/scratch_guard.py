"""For the checked build: make AddressSanitizer report an object that overruns the scratch it declared.

A thread's scratch is one allocation, so the sanitizer alone would miss an overrun into a part that
another object declared. While a method runs, a guard poisons what lies past its object's own part.
"""

import re
from pathlib import Path

GUARD = """
#include <sanitizer/asan_interface.h>
typedef struct { char *begin; size_t size; } fp_guard;

/* It stops short of memory that is poisoned already: a caller's guard, or the end of the allocation. */
static inline fp_guard fp_guard_enter(void *scratch, size_t declared) {
    size_t size = 4096;  /* at most PADDING in blocks.pyx, past which another thread's memory begins */
    char *end = (char *)scratch + declared;
    char *poisoned = scratch ? __asan_region_is_poisoned(scratch, declared + size) : end;
    if (poisoned) size = poisoned > end ? poisoned - end : 0;
    __asan_poison_memory_region(end, size);
    return (fp_guard){end, size};
}

static inline void fp_guard_exit(fp_guard *guard) { __asan_unpoison_memory_region(guard->begin, guard->size); }
"""
# Cython's C for a method that takes scratch, and for a class with a base.
METHOD = re.compile(r"^static .*\((?:CYTHON_UNUSED )?struct (\w+) \*__pyx_v_self, .*__pyx_v_scratch\b.*\) \{$", re.M)
SUBCLASS = re.compile(r"^struct (\w+) \{\n  struct (\w+) __pyx_base;", re.M)
# How a method's arguments give its number of groups.
GROUPS = {"groups": "__pyx_v_groups", "query": "__pyx_v_query->groups", "block": "__pyx_v_block->groups"}


def guarded(c_file: str) -> str:
    """The path of a copy of `c_file` in which each method of a `Compiled` that takes scratch has a guard."""
    source = Path(c_file).read_text()
    bases = dict(SUBCLASS.findall(source))

    def with_guard(method: re.Match[str]) -> str:
        root = method[1]
        while root in bases:
            root = bases[root]
        groups = [count for name, count in GROUPS.items() if re.search(rf"__pyx_v_{name}\b", method[0])]
        if not root.endswith("_Compiled") or not groups:
            return method[0]  # such a method runs under its caller's guard
        declared = f"{groups[0]} * ((struct {root} *)__pyx_v_self)->scratch * sizeof(fp_vec)"
        guard = "fp_guard fp_guarded __attribute__((cleanup(fp_guard_exit)))"
        return f"{method[0]} {guard} = fp_guard_enter(__pyx_v_scratch, {declared});"

    text = METHOD.sub(with_guard, source).replace('#include "Python.h"', f'#include "Python.h"\n{GUARD}', 1)
    copy = Path(c_file).with_suffix(".guarded.c")
    if not copy.exists() or copy.read_text() != text:  # an unchanged file is not compiled again
        copy.write_text(text)
    return str(copy)
