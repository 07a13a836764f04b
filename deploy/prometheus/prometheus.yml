rule_files:
  - rules.yml

scrape_configs:
  - job_name: ptagent
    scrape_interval: 15s
    # For agents on other machines, the token in their PTAGENT_SCRAPE_TOKEN_FILE:
    # authorization:
    #   credentials_file: /etc/prometheus/ptagent-token
    static_configs:
      - targets: ["127.0.0.1:7426"]
