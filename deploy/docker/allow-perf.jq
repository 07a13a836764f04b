# Adds the one system call that the perf and intel_pt sources need to a seccomp profile:
#   jq -f allow-perf.jq default.json > ptagent.json
#   docker run --security-opt seccomp=ptagent.json ...
# default.json is the runtime's own profile; Docker's is in the moby/profiles repository.
.syscalls += [{ "names": ["perf_event_open"], "action": "SCMP_ACT_ALLOW" }]
