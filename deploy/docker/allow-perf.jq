# Adds the one system call that the perf and intel_pt sources need to a seccomp profile:
#   jq -f allow-perf.jq default.json > ptagent.json
#   docker run --security-opt seccomp=ptagent.json ...
# default.json is the runtime's own profile. Docker's is in the moby/profiles repository; Podman's
# and CRI-O's is /usr/share/containers/seccomp.json, which has a rule against the call.
.syscalls |= map(.names -= ["perf_event_open"] | select(.names != []))
| .syscalls += [{ "names": ["perf_event_open"], "action": "SCMP_ACT_ALLOW" }]
