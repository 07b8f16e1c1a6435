//! Every built-in type in protobuf, byte for byte.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, PROTOBUF, eventually};

use super::fixture::{Fixture, View, pod_spec};
use super::{compare_all, intended, same};
use crate::scene::{SOURCE, elements, revision};

/// An object of each type that has none otherwise.
pub async fn populate(cluster: &ControlPlane) -> Result<()> {
    let template = json!({"metadata": {"labels": {"app": "x"}}, "spec": pod_spec()});
    let workload = json!({"spec": {"selector": {"matchLabels": {"app": "x"}}, "template": template}});
    let mut job = json!({"spec": {"template": template}});
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    let (modes, size) = (["ReadWriteOnce"], json!({"storage": "1Gi"}));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"});
    let rule = json!({"apiGroups": ["none"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["none"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    let objects = json!({
        "/api/v1": {
            "b/endpoints": {}, "b/limitranges": {}, "b/resourcequotas": {}, "b/serviceaccounts": {},
            "b/podtemplates": {"template": template},
            "b/persistentvolumeclaims": {"spec": {"accessModes": modes, "resources": {"requests": size}}},
            "persistentvolumes": {"spec": {"accessModes": modes, "capacity": size, "hostPath": {"path": "/x"}}},
        },
        "/apis/admissionregistration.k8s.io/v1": {
            "mutatingwebhookconfigurations": {}, "validatingwebhookconfigurations": {},
            "validatingadmissionpolicies": {"spec": policy},
            "validatingadmissionpolicybindings": {"spec": {"policyName": "sample", "validationActions": ["Audit"]}},
        },
        "/apis/apps/v1": {
            "b/controllerrevisions": {"revision": 1, "data": {"any": "thing"}},
            "b/daemonsets": workload, "b/replicasets": workload, "b/statefulsets": workload,
        },
        "/apis/autoscaling/v2": {"b/horizontalpodautoscalers": {"spec": {"scaleTargetRef": target, "maxReplicas": 2}}},
        "/apis/batch/v1": {"b/cronjobs": {"spec": {"schedule": "@daily", "jobTemplate": job}}},
        "/apis/discovery.k8s.io/v1": {"b/endpointslices": {"addressType": "IPv4"}},
        "/apis/networking.k8s.io/v1": {
            "b/networkpolicies": {},
            "b/ingresses": {"spec": {"rules": [{"host": "example.com"}]}},
            "ingressclasses": {"spec": {"controller": "example.com/x"}},
        },
        "/apis/node.k8s.io/v1": {"runtimeclasses": {"handler": "x"}},
        "/apis/policy/v1": {"b/poddisruptionbudgets": {}},
        "/apis/resource.k8s.io/v1": {"deviceclasses": {}, "b/resourceclaims": {}, "b/resourceclaimtemplates": {}},
        "/apis/storage.k8s.io/v1": {
            "csidrivers": {}, "csinodes": {},
            "b/csistoragecapacities": {"storageClassName": "x"},
            "storageclasses": {"provisioner": "example.com/x"},
            "volumeattachments": {"spec": {"attacher": "x", "nodeName": "x", "source": {"persistentVolumeName": "x"}}},
            "volumeattributesclasses": {"driverName": "x", "parameters": {"a": "b"}},
        },
    });
    for (api, objects) in objects.as_object().into_iter().flatten() {
        for (resource, object) in objects.as_object().into_iter().flatten() {
            let mut object = object.clone();
            object["metadata"] = json!({"name": "sample"});
            cluster.create(&format!("{api}/{}", resource.replace("b/", "namespaces/b/")), &object).await?;
        }
    }
    Ok(())
}

async fn initial_events(client: &Client, collection: &str, accept: &str) -> Result<(Value, bool)> {
    let watch = client.get(&format!("{collection}?watch=1&resourceVersion=0&timeoutSeconds=2")).accept(accept);
    let watch = watch.watch().await?;
    let is_from_memory = watch.header(SOURCE) == Some("memory");
    let (mut events, _) = watch.finish().await?;
    events.sort_by_key(|event| (event.namespace().to_owned(), event.name().to_owned()));
    Ok((events.into_iter().map(|mut event| event.object["protobuf"].take()).collect(), is_from_memory))
}

#[tokio::test]
async fn every_built_in_type_is_the_servers_byte_for_byte() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let mut collections = fixture.watchable_collections().await?;
    collections.retain(|path| !path.contains("example.com"));
    let metadata = |kind| format!("{PROTOBUF};as={kind};g=meta.k8s.io;v=v1");
    let forms = [
        (PROTOBUF.to_owned(), PROTOBUF.to_owned()),
        (metadata("PartialObjectMetadataList"), metadata("PartialObjectMetadata")),
    ];
    let mut cases: Vec<_> = collections.iter().flat_map(|path| forms.iter().map(move |form| (path, form))).collect();
    intended("Annotations in metadata-only reads");
    cases.retain(|(path, (accept, _))| accept == PROTOBUF || !path.ends_with("/daemonsets"));

    let (server, proxy) = fixture.pair().viewing(View::Whole);
    let with_objects = compare_all(&cases, 40, async |(collection, (for_list, for_watch))| {
        let proxied = eventually("a list from memory", || async {
            let reply = proxy.get(&format!("{collection}?resourceVersion=0")).accept(for_list).send().await?.ok()?;
            ensure!(reply.header(SOURCE) == Some("memory"));
            Ok(reply)
        })
        .await?;
        let list = proxied.decoded()?;
        let exactly = format!("{collection}?resourceVersionMatch=Exact&resourceVersion={}", revision(&list)?);
        let direct = server.get(&exactly).accept(for_list).send().await?.ok()?;
        same(&direct.decoded()?, &list)?;
        ensure!(direct.body == proxied.body, "the lists differ around their items");

        // The server renews its own Lease now and then.
        eventually("the same frames", || async {
            let events = |client| initial_events(client, collection, for_watch);
            let ((direct, _), (proxied, is_from_memory)) = tokio::try_join!(events(&server), events(&proxy))?;
            ensure!(is_from_memory && elements(&proxied).len() == elements(&list["items"]).len());
            same(&direct, &proxied)
        })
        .await?;
        Ok(!elements(&list["items"]).is_empty())
    })
    .await;
    assert!(with_objects >= 58 * forms.len() - 1, "only {with_objects} cases had objects");
    Ok(())
}
