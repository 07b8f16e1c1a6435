//! gzip, metadata-only reads, and the form of errors.

use std::io::Read;

use anyhow::Result;
use serde_json::{Value, json};

use crate::scene::{CONFIG_MAPS, Scene, config_maps, expect_status, names};

#[tokio::test]
async fn large_lists_are_compressed_when_the_server_would() -> Result<()> {
    let scene = Scene::new().await?;
    let large = json!({"metadata": {"name": "large", "labels": {"large": ""}}, "data": {"text": "x".repeat(140_000)}});
    scene.cluster.create(&config_maps(&scene.a), &large).await?;
    let proxy = scene.proxy().await?;
    let (alice, direct) = (proxy.client(&scene.alice.token), scene.cluster.client(&scene.alice.token));

    for (selector, encodings, compressed) in [
        ("", "gzip", true),
        ("", "br, gzip", true),
        ("", "identity", false),
        ("", "gzip;q=0", false),
        ("labelSelector=!large", "gzip", false),
    ] {
        let own = config_maps(&scene.a);
        let expected = direct.get(&format!("{own}?{selector}")).header("accept-encoding", encodings).send().await?;
        for target in [format!("{own}?resourceVersion=0&"), format!("{own}?"), format!("{CONFIG_MAPS}?")] {
            let reply = alice.get(&format!("{target}{selector}")).header("accept-encoding", encodings).send().await?;
            for name in ["content-encoding", "vary"] {
                assert_eq!(reply.header(name), expected.header(name), "{target}{selector} with {encodings}");
            }
            let mut text = reply.text();
            if compressed {
                text.clear();
                flate2::read::GzDecoder::new(&*reply.body).read_to_string(&mut text)?;
            }
            assert_eq!(names(&serde_json::from_str::<Value>(&text)?).contains(&"large".into()), selector.is_empty());
        }
    }
    let mut watch = alice.get(&format!("{CONFIG_MAPS}?watch=1")).header("accept-encoding", "gzip").watch().await?;
    assert_eq!(watch.change().await?.name(), "large");
    Ok(())
}

#[tokio::test]
async fn a_metadata_only_read_carries_no_data_and_a_true_content_type() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let accept = |kind| format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json");
    let mut watch =
        alice.get(&format!("{CONFIG_MAPS}?watch=1")).accept(&accept("PartialObjectMetadata")).watch().await?;
    let initial = watch.change().await?.object;
    let object = format!("{}/of-a", config_maps(&scene.a));
    let stored = scene.cluster.admin().patch(&object, &json!({"data": {"key": "payload"}})).json().await?;
    let expected =
        json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": stored["metadata"]});
    assert_eq!(initial["kind"], expected["kind"]);
    assert_eq!(watch.change().await?.object, expected);

    for query in ["resourceVersion=0", ""] {
        let reply =
            alice.get(&format!("{CONFIG_MAPS}?{query}")).accept(&accept("PartialObjectMetadataList")).send().await?;
        assert!(reply.header("content-type").is_some_and(|it| it.starts_with("application/json")));
        assert_eq!(reply.json()?["kind"], "PartialObjectMetadataList");
        assert_eq!(reply.json()?["items"], json!([expected]));
    }
    Ok(())
}

#[tokio::test]
async fn what_a_merged_read_cannot_honour_is_a_status_that_names_it() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let long = format!("labelSelector={}key", "key,".repeat(3000));

    for (query, code, cause) in [
        ("labelSelector=l%3D2;x", 400, "';'"),
        ("labelSelector=%zz", 400, "escape"),
        (&long, 400, "labelSelector is longer"),
        ("watch=1&shardSelector=x", 400, "shardSelector"),
        ("watch=1&fieldSelector=data.key%3Dx", 400, "data.key"),
        ("resourceVersion=0&fieldSelector=data.key%3Dx", 400, "data.key"),
        ("includeObject=Everything", 400, "includeObject"),
        ("resourceVersionMatch=Exact", 422, "resourceVersionMatch"),
    ] {
        for client in [&alice, &alice.http1()] {
            let reply = client.get(&format!("{CONFIG_MAPS}?{query}")).stream().await?;
            assert_eq!(reply.status(), code, "{query:.80}");
            let message = expect_status(&testbed::Reply::read(reply).await?, code)?;
            assert!(message.contains(cause), "{query:.80}: {message}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_read_in_an_encoding_that_the_proxy_lacks_is_the_servers_to_answer() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);

    let beta_metadata = format!("{};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1beta1", testbed::PROTOBUF);
    for accept in [&*beta_metadata, "application/yaml"] {
        for (collection, code) in [(config_maps(&scene.a), 200), (CONFIG_MAPS.to_owned(), 403)] {
            let reply = alice.get(&format!("{collection}?resourceVersion=0")).accept(accept).send().await?;
            assert_eq!((reply.status, reply.header(crate::scene::SOURCE)), (code, None));
            assert_eq!(reply.text().contains("of-a"), code == 200);
        }
    }
    Ok(())
}
