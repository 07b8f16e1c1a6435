//! Selectors that the proxy evaluates in memory select what the server's do.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{ControlPlane, PROTOBUF};

use super::compare_all;
use super::fixture::{CONFIG_MAPS, Fixture, Pair, View, pod_spec};
use crate::scene::{SOURCE, escape, names};

const REFERENCE: &str = "kind=Pod namespace=b name=target uid=u1 apiVersion=v1 resourceVersion=7 fieldPath=spec";
const CSR: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// For each collection, terms that each match some of its objects and not others.
fn telling_terms() -> Vec<(&'static str, String)> {
    let about = |field: &str| REFERENCE.split(' ').map(|term| format!("{field}.{term}")).collect::<Vec<_>>().join(" ");
    let pods = "spec.nodeName=n1 spec.host=n1 spec.nodeName= spec.restartPolicy=Never spec.schedulerName=other \
        spec.serviceAccountName=robot spec.hostNetwork=true spec.hostNetwork=false status.phase=Running \
        status.podIP=10.0.0.1 status.nominatedNodeName=n2 metadata.namespace=b";
    let event = "reason=Started type=Warning";
    vec![
        ("/api/v1/pods", pods.into()),
        (
            "/api/v1/events",
            format!("{} {event} reportingComponent=agent source=agent source=kubelet", about("involvedObject")),
        ),
        ("/apis/events.k8s.io/v1/events", format!("{} {event} reportingController=agent", about("regarding"))),
        ("/api/v1/secrets", r"type=Opaque type=a\=b\,c\\d".into()),
        ("/api/v1/services", "spec.type=ExternalName spec.clusterIP=None spec.clusterIP=".into()),
        ("/api/v1/replicationcontrollers", "status.replicas=2 status.replicas=0".into()),
        ("/apis/batch/v1/jobs", "status.successful=1 status.successful=0".into()),
        ("/api/v1/namespaces", "status.phase=Terminating".into()),
        ("/api/v1/nodes", "spec.unschedulable=true spec.unschedulable=false".into()),
        (CSR, "spec.signerName=example.com/one".into()),
        (
            "/apis/resource.k8s.io/v1/resourceslices",
            "spec.nodeName=n1 spec.nodeName= spec.driver=one.example.com".into(),
        ),
        ("/apis/example.com/v1/widgets", "spec.color=blue spec.color= spec.size=0 spec.size= spec.shiny=false".into()),
        ("/apis/example.com/v1beta1/widgets", "spec.color=blue".into()),
    ]
}

/// Objects that tell the terms and the label selectors apart.
pub async fn populate(cluster: &ControlPlane) -> Result<()> {
    let key = rcgen::KeyPair::generate()?;
    let request = rcgen::CertificateParams::default().serialize_request(&key)?.pem()?;
    let request = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, request);
    let signing = |signer| json!({"spec": {"signerName": signer, "request": request, "usages": ["client auth"]}});
    let pool = json!({"name": "pool", "generation": 1, "resourceSliceCount": 1});
    let mut pod = pod_spec();
    pod["restartPolicy"] = "Never".into();
    let job = json!({"template": {"spec": pod}});
    let controller = json!({"template": {"metadata": {"labels": {"app": "x"}}, "spec": pod_spec()}});
    let placed = [("nodeName", "n1"), ("schedulerName", "other"), ("serviceAccountName", "robot")];
    for (field, value) in placed {
        pod[field] = value.into();
    }
    pod["hostNetwork"] = true.into();
    let target: Value = REFERENCE.split(' ').filter_map(|term| term.split_once('=')).collect();
    let widget = |spec| json!({"apiVersion": "example.com/v1", "kind": "Widget", "spec": spec});
    let (core, slices) = ("/api/v1/namespaces/b", "/apis/resource.k8s.io/v1/resourceslices");
    let (jobs, widgets) = ("/apis/batch/v1/namespaces/b/jobs", "/apis/example.com/v1/namespaces/b/widgets");
    let mut objects = vec![
        (format!("{core}/pods"), json!({"spec": pod, "status": {"phase": "Running", "podIP": "10.0.0.1"}})),
        (format!("{core}/pods"), json!({"spec": pod_spec(), "status": {"nominatedNodeName": "n2"}})),
        (
            format!("{core}/events"),
            json!({"involvedObject": target, "reason": "Started", "reportingComponent": "agent"}),
        ),
        (
            format!("{core}/events"),
            json!({"involvedObject": {"namespace": "b"}, "type": "Warning", "source": {"component": "kubelet"}}),
        ),
        (format!("{core}/secrets"), json!({})),
        (format!("{core}/secrets"), json!({"type": r"a=b,c\d"})),
        (format!("{core}/services"), json!({"spec": {"clusterIP": "None"}})),
        (format!("{core}/services"), json!({"spec": {"type": "ExternalName", "externalName": "example.com"}})),
        (format!("{core}/replicationcontrollers"), json!({"spec": controller})),
        (format!("{core}/replicationcontrollers"), json!({"spec": controller, "status": {"replicas": 2}})),
        (jobs.into(), json!({"spec": job})),
        (jobs.into(), json!({"spec": job, "status": {"succeeded": 1}})),
        ("/api/v1/nodes".into(), json!({"spec": {"unschedulable": true}})),
        (CSR.into(), signing("example.com/one")),
        (CSR.into(), signing("example.com/two")),
        (slices.into(), json!({"spec": {"driver": "one.example.com", "nodeName": "n1", "pool": pool}})),
        (slices.into(), json!({"spec": {"driver": "two.example.com", "allNodes": true, "pool": pool}})),
        (widgets.into(), widget(json!({"color": "blue", "size": 0, "shiny": false}))),
        (widgets.into(), widget(json!({"size": 3, "shiny": true}))),
    ];
    let labels = ["4", "5", "05", "", "x", "in", "9223372036854775808"].map(|value| json!({"l": value}));
    let labels = labels.into_iter().chain([json!({"in": "notin", "l": "6"}), json!({"a.b/l": "5", "ll": "5"})]);
    objects.extend(labels.map(|labels| (format!("{core}/configmaps"), json!({"metadata": {"labels": labels}}))));

    let admin = cluster.admin();
    for (number, (collection, mut object)) in objects.into_iter().enumerate() {
        object["metadata"]["name"] = format!("s{number}").into();
        admin.post(&collection, &object).json().await?;
        if let Some(status) = object.get("status") {
            admin.patch(&format!("{collection}/s{number}/status"), &json!({"status": status})).json().await?;
        }
    }
    let ending = cluster.namespace("ending").await?;
    admin.delete(&format!("/api/v1/namespaces/{ending}")).json().await.map(drop)
}

/// Returns whether the proxy answered from memory, and the names, unless the server refuses the request.
async fn compare(
    pair: &Pair,
    collection: &str,
    parameter: &str,
    selector: &str,
) -> Result<Option<(bool, Vec<String>)>> {
    let (server, proxy) = pair.viewing(View::Whole);
    let target = format!("{collection}?resourceVersion=0&{parameter}={}", escape(selector));
    let accept = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";
    let direct = server.get(&target).accept(accept).send().await?;
    let proxied = proxy.get(&target).accept(accept).send().await?;
    ensure!(proxied.status == direct.status, "the server says {direct:.200}, the proxy {proxied:.200}");
    let (expected, found) = (names(&direct.json()?), names(&proxied.json()?));
    ensure!(found == expected, "the server selects {expected:?}, the proxy {found:?}");
    if parameter == "fieldSelector" && direct.status == 200 {
        let binary = proxy.get(&target).accept(&format!("{PROTOBUF},{accept}")).send().await?.ok()?;
        let found = names(&binary.decoded()?);
        ensure!(found == expected, "the server selects {expected:?}, the proxy in protobuf {found:?}");
    }
    Ok((direct.status == 200).then_some((proxied.header(SOURCE) == Some("memory"), found)))
}

#[tokio::test]
async fn every_field_selects_what_it_does_on_the_server() -> Result<()> {
    let pair = Fixture::shared().await?.pair();
    let terms = telling_terms();
    let cases: Vec<_> = terms.iter().flat_map(|(path, terms)| terms.split(' ').map(move |term| (path, term))).collect();
    compare_all(&cases, 8, async |(collection, term)| {
        for operator in ["=", "==", "!="] {
            let outcome = compare(&pair, collection, "fieldSelector", &term.replacen('=', operator, 1)).await?;
            ensure!(matches!(&outcome, Some((true, names)) if !names.is_empty()), "{operator} gives {outcome:?}");
        }
        Ok(true)
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn every_type_knows_the_fields_that_it_knows_on_the_server() -> Result<()> {
    let fixture = Fixture::shared().await?;
    let collections = fixture.watchable_collections().await?;
    assert!(collections.len() > 50);
    let terms = telling_terms();
    let fields = terms.iter().flat_map(|(_, terms)| terms.split(' ')).filter_map(|term| Some(term.split_once('=')?.0));
    // One part of a reference stands for the others.
    let fields = fields.filter(|field| !["involvedObject.", "regarding."].iter().any(|it| field.starts_with(it)));
    let others = ["involvedObject.uid", "regarding.uid", "metadata.name", "metadata.uid", "name", "status.podIPs", ""];
    let fields: BTreeSet<_> = fields.chain(others).collect();
    let cases: Vec<_> = collections.iter().flat_map(|path| fields.iter().map(move |field| (path, field))).collect();

    let pair = fixture.pair();
    // A feed that starts after a forwarded list starts in the past, and is not read until it has caught up.
    compare_all(&collections, 8, async |path| Ok(compare(&pair, path, "fieldSelector", "").await?.is_some())).await;
    compare_all(&cases, 16, async |(collection, field)| {
        let outcome = compare(&pair, collection, "fieldSelector", &format!("{field}=10.0.0.1")).await?;
        ensure!(!matches!(outcome, Some((false, _))), "the proxy does not know this field");
        Ok(outcome.is_some())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn selector_grammars_are_the_servers() -> Result<()> {
    let (longest, too_long) = (format!("l={}", "x".repeat(63)), format!("l={}", "x".repeat(64)));
    let labels = "l|!l|l=5|l==5|l!=5| l = 5 |l=|l!=|l in (5)|l in(4,5)|l notin (5)|l in ()|l notin ()|l in (5,)|l in (,5)\
        |l in (,)|l in (4,,5)|l>4|l<5|l>04|l>=4|l>-1|l<x|l>|l,|,l|l,,l|!l=5|! l|in|in=notin|l=in|in in (notin)|l in (in,x)\
        |a.b/l|a.b/l=5|A.b/l|/l|a/b/l|l=5,ll|l=4,l=5|l\t=\n5|l=-5|l=é|l=5 x|l=,ll|l>9223372036854775808| ";
    let fields = r",|metadata.name=one,|,,metadata.name==one|metadata.name = one|metadata.name= one|metadata.name===one|metadata.name!==one|metadata.name=!one|metadata.name=a\b|metadata.name=a\|metadata.name=a=b|metadata.name!=a\,b|=|=one|metadata.name|metadata.name>one|metadata.name in (one)";
    let labels = labels.split('|').chain([&*longest, &*too_long]).map(|text| ("labelSelector", text.to_owned()));
    let mut cases: Vec<_> = labels.chain(fields.split('|').map(|text| ("fieldSelector", text.to_owned()))).collect();

    let mut rng = fastrand::Rng::with_seed(7);
    let openings = ["l", "l", "!l", "l=", "l!=", "l in (", "l notin (", "l>", "in "];
    let pieces = ["l", "5", "4", "x", "in", " ", ",", ",", "=", "!", "(", ")", ")", "<", " notin "];
    for _ in 0..600 {
        let opening = openings[rng.usize(..openings.len())].to_owned();
        cases.push((
            "labelSelector",
            (0..rng.usize(1..5)).fold(opening, |text, _| text + pieces[rng.usize(..pieces.len())]),
        ));
    }

    let pair = Fixture::shared().await?.pair();
    let evaluated = compare_all(&cases, 8, async |(parameter, selector)| {
        let outcome = compare(&pair, &CONFIG_MAPS.path("b"), parameter, selector).await?;
        // Servers of different releases disagree on a set that ends in two commas.
        let left_to_server = selector.replace(' ', "").contains(",,)") || selector == "=";
        ensure!(left_to_server || !matches!(outcome, Some((false, _))), "the proxy cannot parse a valid selector");
        Ok(outcome.is_some())
    });
    assert!(evaluated.await > 100);
    Ok(())
}
