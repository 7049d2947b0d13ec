groups:
  - name: berth
    rules:
      - alert: BerthOrchestratorDisconnected
        expr: claude_code_self_hosted_orchestrator_connected == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: An orchestrator cannot reach the berth server, so it starts no pods.
      - alert: BerthSessionsBlocked
        expr: max by (namespace) (claude_code_self_hosted_orchestrator_queue_circuit_broken_sessions) > 0
        labels: { severity: critical }
        annotations:
          summary: "Kubernetes has refused a session's pod. See why with: berth pool show default"
      - alert: BerthSessionsWaiting
        expr: max by (namespace) (claude_code_self_hosted_orchestrator_pool_pending_sessions) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The queue has not been empty for 15 minutes. Check orchestrator.maxRunners, quotas and free nodes.
      - alert: BerthRunnerNotPolling
        expr: claude_code_self_hosted_runner_last_poll_age_seconds > 120
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A runner has not reached the berth server for minutes.
