groups:
  - name: ptagent-records
    rules:
      - record: program_function:ptagent_cpu_cores:rate5m
        expr: |
          sum by (program, function, module) (
            rate(ptagent_function_cpu_seconds_total[5m])
            * on (job, instance) group_left (program) max by (job, instance, program) (ptagent_info))
      - record: instance:ptagent_cost_cores:rate5m
        expr: rate(ptagent_agent_cpu_seconds_total[5m]) + rate(ptagent_host_cost_seconds_total[5m])
      - record: function:ptagent_watch_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, function, le) (rate(ptagent_watch_duration_seconds_bucket[5m])))

  - name: ptagent-alerts
    rules:
      # Watches see whole calls. Windows cut the long ones, so never alert on call_duration.
      - alert: PtagentWatchedCallsSlow
        expr: function:ptagent_watch_duration_seconds:p99_5m > 0.1
        for: 5m
        annotations:
          summary: "{{ $labels.function }} takes over 100 ms in 1% of its calls; see /captures"
      - alert: PtagentDown
        expr: up{job="ptagent"} == 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} doesn't answer; its stderr or PTAGENT_LOG says why"
      - alert: PtagentLosingSamples
        expr: |
          rate(ptagent_lost_records_total[10m]) + rate(ptagent_dropped_samples_total[10m])
            > 0.05 * rate(ptagent_stack_samples_total[10m])
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} loses over 5% of its samples; see /status"
      - alert: PtagentOutOfMemory
        expr: increase(ptagent_failed_allocations_total[10m]) > 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} keeps reaching its limit; raise PTAGENT_MEMORY"
