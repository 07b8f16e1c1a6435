# For a cluster where every request to the API server counts. Access ends later than by default:
# docs/configuration.md has the terms, under "The quiet profile".

authorization:
  stalenessBound: 1m         # a replica that is cut off serves by its last RBAC for this long

authentication:
  reviewInterval: 5m         # a revoked token works for this long

# Keep the last line: a reload then refuses any file that was cut short before it.
...
