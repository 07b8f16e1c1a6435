//! Where the selectable fields of built-in types lie in protobuf. Kubernetes never changes a field's number.

use crate::api::TypeKey;

/// The numbers that lead to the field at this dotted path.
pub(super) fn numbers(key: &TypeKey, path: &str) -> Option<Vec<u32>> {
    const REFERENCE: [&str; 7] = ["kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath"];
    let of_reference = |number, part| Some(vec![number, (1..).zip(REFERENCE).find(|(_, name)| *name == part)?.0]);
    match path.split_once('.') {
        Some(("involvedObject", part)) => return of_reference(2, part),
        Some(("regarding", part)) => return of_reference(8, part),
        _ => {}
    }
    let table: &[(&str, &[u32])] = match (key.group.as_str(), key.resource.as_str()) {
        ("", "pods") => &[
            ("spec.restartPolicy", &[2, 3]),
            ("spec.serviceAccountName", &[2, 8]),
            ("spec.nodeName", &[2, 10]),
            ("spec.hostNetwork", &[2, 11]),
            ("spec.schedulerName", &[2, 19]),
            ("status.phase", &[3, 1]),
            ("status.podIP", &[3, 6]),
            ("status.nominatedNodeName", &[3, 11]),
        ],
        ("", "events") => {
            &[("reason", &[3]), ("source.component", &[5, 1]), ("type", &[9]), ("reportingComponent", &[14])]
        }
        ("events.k8s.io", "events") => &[("reportingController", &[4]), ("reason", &[7]), ("type", &[11])],
        ("", "secrets") => &[("type", &[3])],
        ("", "services") => &[("spec.clusterIP", &[2, 3]), ("spec.type", &[2, 4])],
        ("", "replicationcontrollers") => &[("status.replicas", &[3, 1])],
        ("", "namespaces") => &[("status.phase", &[3, 1])],
        ("", "nodes") => &[("spec.unschedulable", &[2, 4])],
        ("", "persistentvolumes") => &[("spec.claimRef.namespace", &[2, 4, 2]), ("status.phase", &[3, 1])],
        ("batch", "jobs") => &[("status.succeeded", &[3, 5])],
        ("certificates.k8s.io", "certificatesigningrequests") => &[("spec.signerName", &[2, 7])],
        ("certificates.k8s.io", "clustertrustbundles") => &[("spec.signerName", &[2, 1])],
        ("certificates.k8s.io", "podcertificaterequests") => {
            &[("spec.signerName", &[2, 1]), ("spec.podName", &[2, 2]), ("spec.nodeName", &[2, 6])]
        }
        ("resource.k8s.io", "resourceslices") => {
            &[("spec.driver", &[2, 1]), ("spec.pool.name", &[2, 2, 1]), ("spec.nodeName", &[2, 3])]
        }
        _ => &[],
    };
    table.iter().find(|(known, _)| *known == path).map(|(_, numbers)| numbers.to_vec())
}
