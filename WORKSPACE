workspace(name = "tilepack")

# Bazel would download these rule sets for its own use. Stand-ins keep the build offline.
[
    local_repository(
        name = name,
        path = "bazel/offline",
    )
    for name in [
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
        "rules_python",
    ]
]

local_repository(
    name = "bazel_skylib",
    path = "/usr/share/bazel/tools/skylib",
)
