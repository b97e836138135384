# Prometheus alert rules. The first expects the scrape job to be named geminga.
groups:
  - name: geminga
    rules:
      - alert: GemingaNodeDown
        expr: up{job="geminga"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: "Start the node again, and read its log."
      - alert: GemingaMetadataUnreachable
        expr: geminga_metadata_reachable == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach the {{ $labels.store }} metadata store"
          description: "Restore etcd's quorum or the way to it. Without a region's own, loaded partitions go on but none can load or move."
      - alert: GemingaEtcdLarge
        expr: max by (region, store) (geminga_metadata_database_bytes) > 1.5 * 1024 ^ 3
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The {{ $labels.store }} etcd of {{ $labels.region }} holds {{ $value | humanize1024 }}B"
          description: "etcd stops writing at its quota, 2 GiB by default. Turn auto-compaction on and run `etcdctl defrag`, or raise the quota and this rule."
      - alert: GemingaProblem
        expr: max by (region, kind) (geminga_problems{severity="critical"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.region }} has the problem {{ $labels.kind }}"
          description: "`geminga cluster health` and the node's log say what is wrong and what to do."
      - alert: GemingaWarning
        expr: max by (region, kind) (geminga_problems{severity="warning"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.region }} has the warning {{ $labels.kind }}"
          description: "`geminga cluster health` and the node's log say what is wrong and what to do."
      - alert: GemingaStorageFailed
        expr: geminga_storage_failed == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has stopped writing after a disk error"
          description: "Check or replace the disk, and restart the node."
      - alert: GemingaStorageFull
        expr: geminga_storage_full == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} takes no more messages"
          description: "Add a storage node, shorten retention, or delete topics or subscriptions."
      - alert: GemingaDiskFilling
        expr: geminga_storage_free_bytes / (geminga_storage_free_bytes + geminga_storage_used_bytes) < 0.15
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its space left"
          description: "Add a storage node, or shorten retention."
      - alert: GemingaUnderReplicated
        expr: max by (region) (geminga_under_replicated_ledgers) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} ledgers in {{ $labels.region }} are short of copies"
          description: "Bring back or replace the storage nodes that `geminga cluster status` names."
      - alert: GemingaSlowSyncs
        expr: histogram_quantile(0.99, rate(geminga_storage_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }} at p99"
          description: "Look at the disk, and at what else uses it."
      - alert: GemingaSlowPublishes
        expr: histogram_quantile(0.99, sum by (region, le) (rate(geminga_publish_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Publishes in {{ $labels.region }} take {{ $value | humanizeDuration }} at p99"
          description: "Look at sync times and the memory budget, and at the links if producers wait for other regions."
      - alert: GemingaPublishesRefused
        expr: >-
          sum by (region, reason) (rate(geminga_publish_refusals_total{reason!~"throttled|detached|not_owner"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Publishes in {{ $labels.region }} fail as {{ $labels.reason }}"
          description: "Read the producer's error, which names the topic and the fix."
      - alert: GemingaBacklogOld
        expr: max by (region, topic, subscription) (geminga_subscription_backlog_age_seconds) > 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.subscription }} of {{ $labels.topic }} in {{ $labels.region }} is {{ $value | humanizeDuration }} behind"
          description: "Start or add consumers, or delete the subscription if it is abandoned."
      - alert: GemingaLinkDown
        expr: max by (region, to) (geminga_geo_link_up + geminga_geo_link_paused) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.region }} does not reach {{ $labels.to }}"
          description: "`geminga geo status` says why."
      - alert: GemingaHomeUnprotected
        expr: max by (namespace) (geminga_home_unprotected) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }} could not bear the loss of its home"
          description: "`geminga geo status` says why."
      - alert: GemingaHomeSetAside
        expr: max by (region) (geminga_home_set_aside_messages) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.region }} has messages in its trash that a new home had not"
          description: "`geminga geo status` lists them. Restore them or purge them."
      - alert: GemingaReplicationLag
        expr: >-
          max by (region, to) (geminga_geo_link_oldest_unshipped_seconds) > 60
          or max by (region, to) (geminga_geo_link_ack_lag_seconds) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.to }} is {{ $value | humanizeDuration }} behind {{ $labels.region }}"
          description: "Look in `geminga geo status` for a pause, a limit or a topic that is stuck."
      - alert: GemingaReplicationGap
        # The count is too low while it is incomplete, as when etcd is away, so its return is no new gap.
        expr: >-
          max by (region, to) (geminga_geo_link_gap_messages)
          > min_over_time((max by (region, to) (
            geminga_geo_link_gap_messages and on (region, instance) geminga_geo_status_complete == 1
          ))[1h:1m])
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.region }} removed messages before {{ $labels.to }} had them"
          description: "`geminga geo status` lists what is lost. Raise the topic's quota for unshipped data."
      - alert: GemingaReplicationUnknown
        expr: max by (region) (geminga_geo_status_complete) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The lag of {{ $labels.region }} leaves some partitions out"
          description: "`geminga geo status` lists what is not counted, and why."
      - alert: GemingaTransactionOpen
        expr: max by (region) (geminga_transaction_age_seconds) > 900
        labels:
          severity: warning
        annotations:
          summary: "A transaction in {{ $labels.region }} has been open for over 15 minutes"
          description: "`geminga transaction list` shows it, and `geminga transaction abort` ends it."
      - alert: GemingaMemoryShareFull
        expr: min_over_time(geminga_memory_used_bytes{share!~"read_ahead|compaction"}[10m]) / geminga_memory_budget_bytes > 0.9
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.share }} share of {{ $labels.instance }} stays full"
          description: "Raise `--memory-budget`, or add a node."
      - alert: GemingaActorsRestarting
        expr: increase(geminga_actor_restarts_total[10m]) > 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }} actors keep failing on {{ $labels.instance }}"
          description: "Read the node's log, which gives each reason."
