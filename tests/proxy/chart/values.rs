//! What the chart renders from its optional values, and which values it refuses.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{ControlPlane, repository};

use super::release::{CHART, Release, helm, text};

async fn render(values: &Value) -> Result<Vec<Value>> {
    let manifests = helm(ControlPlane::shared().await?, "template", "edge", values).run().await?;
    Ok(serde_saphyr::from_multiple(&manifests)?)
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let wanted = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
    objects.iter().find(wanted).with_context(|| format!("no {kind} {name}"))
}

#[tokio::test]
async fn slips_are_refused_by_name() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    for (values, named) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"config": {"tenant": []}}), "tenant"),
        (json!({"config": {"tenants": []}, "configFile": "{}"}), "not both"),
        (json!({"image": {"repository": "example.com:5000/tenantmux:1"}}), "image.tag"),
        (json!({"rbac": {"cachedTypes": ["apps/v1/Deployment"]}}), "cachedTypes"),
        (json!({"rbac": {"impersonate": {"users": ["alice"]}}}), "anyone is false"),
        (json!({"rbac": {"impersonate": {"anyone": false}}}), "allows nobody"),
        (json!({"rbac": {"impersonate": {"anyone": false, "users": ["oidc:*"]}}}), "users"),
        (json!({"rbac": {"impersonate": {"anyone": false, "groups": ["shop"]}}}), "need users"),
        (json!({"fullnameOverride": "Edge_Proxy"}), "fullnameOverride"),
        (json!({"commonLabels": {"tier": 1}}), "commonLabels"),
        (json!({"service": {"nodePort": 30443}}), "service.type"),
        (json!({"service": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}), "service.type"),
        (json!({"service": {"clusterIP": "None"}}), "clusterIP"),
        (json!({"tls": {"secretName": "mine"}}), "tls.source"),
        (json!({"tls": {"source": "certManager"}}), "tls.issuerRef.name"),
        (json!({"tls": {"hosts": ["https://proxy.example.com"]}}), "hosts"),
        (json!({"serviceAccount": {"create": false}}), "serviceAccount.name"),
    ] {
        let output = helm(cluster, "template", "edge", &values).output().await?;
        assert!(!output.status.success() && output.stderr.contains(named), "{values}: {}", output.stderr);
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_the_optional_settings() -> Result<()> {
    let file = fs::read_to_string(repository().join("config/tenants.yaml"))?;
    let peers = json!([{"ipBlock": {"cidr": "192.0.2.0/24"}}]);
    let in_spec = json!({
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "internalTrafficPolicy": "Local",
        "sessionAffinity": "ClientIP",
        "externalIPs": ["192.0.2.8"],
        "ipFamilyPolicy": "PreferDualStack",
        "ipFamilies": ["IPv4"],
        "loadBalancerClass": "example.com/internal",
        "loadBalancerIP": "192.0.2.9",
        "loadBalancerSourceRanges": ["192.0.2.0/24"],
    });
    let mut service = in_spec.clone();
    (service["annotations"], service["labels"]) = (json!({"note": "true"}), json!({"exposed": "yes"}));
    // Of the range that the API server gives out last.
    service["nodePort"] = json!(30043);
    let release = Release::install(&json!({
        "configFile": format!("\u{feff}{}", file.replace('\n', "\r\n")),
        "image": {"repository": "example.com:5000/tenantmux", "digest": format!("sha256:{}", "0".repeat(64))},
        "imagePullSecrets": [{"name": "pull"}],
        "tls": {"source": "secret", "secretName": "mine"},
        "serviceAccount": {"name": "proxy", "annotations": {"note": "a: b"}},
        "service": service,
        "commonLabels": {"cost-center": "007"},
        "extraObjects": [
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "object"}, "data": {"of": "{{ .Release.Name }}"}},
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: text}\ndata:\n  of: {{ include \"tenantmux.name\" . }}",
        ],
        "networkPolicy": {"proxyFrom": peers, "metricsFrom": [], "egress": [{"to": peers}]},
        "podDisruptionBudget": {"maxUnavailable": "50%"},
        "monitoring": {"dashboard": {"enabled": true}},
        "drain": {"periodSeconds": 120},
        "extraArgs": ["--max-connections=50000"],
        "extraEnv": [{"name": "SSL_CERT_FILE", "value": "/roots/ca.crt"}],
        "extraVolumes": [{"name": "roots", "configMap": {"name": "roots"}}],
        "extraVolumeMounts": [{"name": "roots", "mountPath": "/roots"}],
        "podLabels": {"team": "platform"},
        "podAnnotations": {"note": "1"},
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
    }))
    .await?;
    let name = &release.name;
    let spec = release.deployment().await?["spec"]["template"]["spec"].take();
    assert_eq!(spec["terminationGracePeriodSeconds"], 135);
    assert_eq!(spec["volumes"][1]["secret"]["secretName"], "mine");
    assert_eq!(spec["serviceAccountName"], "proxy");
    assert_eq!(spec["nodeSelector"]["kubernetes.io/os"], "linux");
    assert_eq!(release.get("api/v1", "configmaps", name).await?["data"]["config.yaml"], file);

    let policy = release.get("apis/networking.k8s.io/v1", "networkpolicies", name).await?;
    let proxy_port = json!([{"protocol": "TCP", "port": release.port.address().port()}]);
    assert_eq!(policy["spec"]["ingress"], json!([{"ports": proxy_port, "from": peers}]));
    let service = release.get("api/v1", "services", name).await?;
    assert_eq!(service["spec"]["ports"].as_array().map(Vec::len), Some(1), "the admin port is exposed");
    assert_eq!(service["spec"]["ports"][0]["nodePort"], 30043);
    assert_eq!(service["metadata"]["labels"]["exposed"], "yes");
    for (key, value) in in_spec.as_object().context("no mapping")? {
        assert_eq!(service["spec"][key], *value, "{key}");
    }
    for extra in ["object", "text"] {
        assert_eq!(release.get("api/v1", "configmaps", extra).await?["data"]["of"], **name);
    }
    let dashboard = release.get("api/v1", "configmaps", &format!("{name}-dashboard")).await?;
    assert_eq!(serde_json::from_str::<Value>(text(&dashboard["data"]["tenantmux.json"]))?["uid"], "tenantmux");
    Ok(())
}

#[tokio::test]
async fn objects_for_other_operators_point_at_the_release() -> Result<()> {
    let enabled = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let objects = render(&json!({
        "tls": {"source": "certManager", "issuerRef": {"name": "ca"}, "hosts": ["proxy.example.com", "2001:db8::1"]},
        "monitoring": {"serviceMonitor": enabled, "prometheusRule": enabled},
        "listen": {"address": "::"},
    }))
    .await?;
    assert!(objects.iter().all(|object| object["kind"] != "Secret"));
    let pod = &find(&objects, "Deployment", "edge-tenantmux")?["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["args"][1], "--listen=[::]:8443");

    let certificate = &find(&objects, "Certificate", "edge-tenantmux")?["spec"];
    assert_eq!(certificate["secretName"], pod["volumes"][1]["secret"]["secretName"]);
    let service = "edge-tenantmux.default.svc";
    assert_eq!(certificate["dnsNames"], json!([service, format!("{service}.cluster.local"), "proxy.example.com"]));
    assert_eq!(certificate["ipAddresses"], json!(["2001:db8::1"]));

    let monitor = find(&objects, "ServiceMonitor", "edge-tenantmux")?;
    let metrics = find(&objects, "Service", "edge-tenantmux-metrics")?;
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], metrics["spec"]["ports"][0]["name"]);
    for (label, value) in monitor["spec"]["selector"]["matchLabels"].as_object().context("no selector")? {
        assert_eq!(metrics["metadata"]["labels"][label], *value);
    }

    let alerts = fs::read_to_string(repository().join(CHART).join("monitoring/alerts.yaml"))?;
    assert_eq!(find(&objects, "PrometheusRule", "edge-tenantmux")?["spec"], serde_saphyr::from_str::<Value>(&alerts)?);
    Ok(())
}

#[tokio::test]
async fn the_name_and_common_labels_reach_every_object_and_no_selector() -> Result<()> {
    let enabled = json!({"enabled": true, "labels": {"team": "monitoring"}});
    let objects = render(&json!({
        "fullnameOverride": "gate",
        "commonLabels": {"cost-center": "007", "team": "platform", "app.kubernetes.io/name": "ignored"},
        "monitoring": {"serviceMonitor": enabled, "prometheusRule": enabled, "dashboard": enabled},
        "rbac": {
            "impersonate": {"anyone": false, "serviceAccountNamespaces": ["shop"]},
            "clusterReader": {"create": true, "subjects": [{"kind": "Group", "name": "shop"}]},
        },
    }))
    .await?;
    assert!(!json!(objects).to_string().contains("edge-tenantmux"));
    let deployment = &find(&objects, "Deployment", "gate")?["spec"];
    for object in objects.iter().chain([&deployment["template"]]) {
        let labels = &object["metadata"]["labels"];
        assert!(labels["cost-center"] == "007" && labels["app.kubernetes.io/name"] == "tenantmux", "{object}");
    }
    let selector = json!({"app.kubernetes.io/name": "tenantmux", "app.kubernetes.io/instance": "edge"});
    assert_eq!(deployment["selector"]["matchLabels"], selector);
    assert_eq!(find(&objects, "Service", "gate")?["spec"]["selector"], selector);
    assert_eq!(find(&objects, "ServiceMonitor", "gate")?["metadata"]["labels"]["team"], "monitoring");

    let renamed = render(&json!({"nameOverride": "gate", "tls": {"source": "secret"}})).await?;
    assert_eq!(find(&renamed, "Service", "edge-gate")?["spec"]["selector"]["app.kubernetes.io/name"], "gate");
    Ok(())
}

#[tokio::test]
async fn the_default_image_is_this_version() -> Result<()> {
    let objects = render(&json!({"tls": {"source": "secret"}})).await?;
    let pod = &find(&objects, "Deployment", "edge-tenantmux")?["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], concat!("tenantmux:", env!("CARGO_PKG_VERSION")));
    Ok(())
}
