"""The macros that every package declares its targets with. They take the native rules' arguments."""

load("//:instruction_sets.bzl", "INSTRUCTION_SETS")

def _copts(srcs):
    # The kernels need unrolling in any compilation mode, and round only where the source says so.
    # These follow any --copt, and so undo its -Ofast or -ffast-math.
    common = ["-O2", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-D_DEFAULT_SOURCE", "-Wextra"]
    is_cxx = any([source.endswith(".cc") for source in srcs])
    return common + ["-std=c++17" if is_cxx else "-std=c11"]

def tilepack_library(name, srcs = [], copts = [], **kwargs):
    native.cc_library(
        name = name,
        srcs = srcs,
        copts = _copts(srcs) + ["-fvisibility=hidden"] + copts,
        linkstatic = True,
        **kwargs
    )

def tilepack_program(name, srcs, copts = [], **kwargs):
    native.cc_binary(name = name, srcs = srcs, copts = _copts(srcs) + copts, **kwargs)

def tilepack_test(name, srcs, copts = [], linkopts = [], **kwargs):
    native.cc_test(
        name = name,
        srcs = srcs,
        copts = _copts(srcs) + ["-O1"] + copts,
        linkopts = ["-lgtest_main", "-lgtest", "-pthread"] + linkopts,
        **kwargs
    )

def _group(source):
    parts = source.split("/")[-1].split(".")
    return parts[1] if len(parts) == 3 else None

def _where_built(architecture, items):
    if architecture == "any":
        return items
    return select({":" + architecture: items, "//conditions:default": []})

def tilepack_core(name, srcs, deps, **kwargs):
    """The core library: each instruction set's sources with its flags, and the rest without."""

    # The parts call each other, so no order of archives would link without alwayslink.
    parts = []
    built = []
    for isa, architecture, group_list, flags in INSTRUCTION_SETS:
        groups = ["each"] + group_list.split(" ")
        tilepack_library(
            name = "_" + isa,
            srcs = [source for source in srcs if _group(source) in groups],
            # Bazel's defaults would cost each kernel a register and a check.
            copts = ["-fomit-frame-pointer", "-fno-stack-protector"] +
                    [flag for flag in flags.split(" ") if flag],
            local_defines = ["TP_ISA=" + isa] + ["TP_GROUP_" + group for group in groups],
            deps = deps,
            alwayslink = True,
            tags = ["manual"],
            visibility = ["//visibility:private"],
        )
        parts += _where_built(architecture, [":_" + isa])
        built += _where_built(architecture, ["TP_BUILT_" + isa])

    tilepack_library(
        name = name,
        srcs = [source for source in srcs if not _group(source)],
        local_defines = built,
        deps = deps + parts,
        alwayslink = True,
        **kwargs
    )
