rule_files:
  - rules.yml

tests:
  - interval: 1m
    input_series:
      - series: ptagent_info{job="ptagent", instance="a", program="redis"}
        values: 1x30
      - series: ptagent_info{job="ptagent", instance="b", program="redis"}
        values: 1x30
      - series: ptagent_function_cpu_seconds_total{job="ptagent", instance="a", function="f", module="m"}
        values: 0+30x30
      - series: ptagent_function_cpu_seconds_total{job="ptagent", instance="b", function="f", module="m"}
        values: 0+15x30
      - series: ptagent_agent_cpu_seconds_total{instance="a"}
        values: 0+0.9375x30
      - series: ptagent_host_cost_seconds_total{instance="a"}
        values: 0+0.9375x30
    promql_expr_test:
      - expr: program_function:ptagent_cpu_cores:rate5m
        eval_time: 10m
        exp_samples:
          - labels: program_function:ptagent_cpu_cores:rate5m{program="redis", function="f", module="m"}
            value: 0.75
      - expr: instance:ptagent_cost_cores:rate5m
        eval_time: 10m
        exp_samples:
          - labels: instance:ptagent_cost_cores:rate5m{instance="a"}
            value: 0.03125

  - interval: 1m
    input_series:
      - series: up{job="ptagent", instance="bad"}
        values: 0x30
      - series: up{job="ptagent", instance="good"}
        values: 1x30
      - series: ptagent_stack_samples_total{instance="bad"}
        values: 0+100x30
      - series: ptagent_lost_records_total{instance="bad"}
        values: 0+10x30
      - series: ptagent_dropped_samples_total{instance="bad"}
        values: 0x30
      - series: ptagent_stack_samples_total{instance="good"}
        values: 0+100x30
      - series: ptagent_lost_records_total{instance="good"}
        values: 0+1x30
      - series: ptagent_dropped_samples_total{instance="good"}
        values: 0x30
      - series: ptagent_failed_allocations_total{instance="bad"}
        values: 0+1x30
      - series: ptagent_watch_duration_seconds_bucket{job="ptagent", function="f", le="0.1"}
        values: 0+90x30
      - series: ptagent_watch_duration_seconds_bucket{job="ptagent", function="f", le="1"}
        values: 0+100x30
      - series: ptagent_watch_duration_seconds_bucket{job="ptagent", function="f", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - alertname: PtagentDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: ptagent, instance: bad }
            exp_annotations:
              summary: bad doesn't answer; its stderr or PTAGENT_LOG says why
      - alertname: PtagentLosingSamples
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad }
            exp_annotations:
              summary: bad loses over 5% of its samples; see /status
      - alertname: PtagentOutOfMemory
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad }
            exp_annotations:
              summary: bad keeps reaching its limit; raise PTAGENT_MEMORY
      - alertname: PtagentWatchedCallsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: ptagent, function: f }
            exp_annotations:
              summary: f takes over 100 ms in 1% of its calls; see /captures
