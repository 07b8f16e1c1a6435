"""Prints the events of a cluster-wide watch of ConfigMaps, until the client gives up."""

from kubernetes import client, config, watch

config.load_kube_config()
for event in watch.Watch().stream(client.CoreV1Api().list_config_map_for_all_namespaces):
    metadata = event["object"].metadata
    print(event["type"], metadata.namespace, metadata.name, flush=True)
