//! A caller's own `Impersonate-*` headers, as kubectl, Flux and Argo CD send them.

use anyhow::Result;
use testbed::{Client, Next, Rule, Subject};

use super::who_am_i;
use crate::scene::{CONFIG_MAPS, Scene, expect_status, names};

#[tokio::test]
async fn each_header_is_authorized_and_honoured_as_by_the_server() -> Result<()> {
    let scene = Scene::new().await?;
    let may = |resource, name| Rule::new(&["impersonate"], &[resource]).names(&[name]);
    let rules = [
        may("users", "carol"),
        may("users", "system:anonymous"),
        may("groups", "staff"),
        may("groups", "system:unauthenticated"),
        may("uids.authentication.k8s.io", "7"),
        may("userextras/scopes.authentication.k8s.io", "read"),
    ];
    scene.cluster.grant(&scene.alice, None, &rules).await?;
    scene.cluster.grant(&scene.alice, Some(&scene.b), &[may("serviceaccounts", "bob"), may("users", "dave")]).await?;
    let proxy = scene.proxy().await?;
    let (bob, bob_elsewhere) = (scene.bob.user_name(), format!("system:serviceaccount:{}:bob", scene.a));
    let cases: &[(u16, &[(&str, &str)])] = &[
        (201, &[("user", "carol")]),
        (201, &[("user", "carol"), ("user", "admin")]),
        (201, &[("user", "carol"), ("group", "staff"), ("uid", "7"), ("extra-scopes", "read")]),
        (201, &[("user", "carol"), ("extra-sc%6Fpes", "read")]),
        (201, &[("user", &bob)]),
        (201, &[("user", &bob), ("group", "staff")]),
        (403, &[("user", "admin")]),
        (403, &[("user", "dave")]),
        (403, &[("user", &bob_elsewhere)]),
        (403, &[("user", "system:serviceaccount:tenantmux:tenantmux")]),
        (403, &[("user", "system:anonymous")]),
        (403, &[("user", "carol"), ("group", "system:unauthenticated")]),
        (403, &[("user", "carol"), ("group", "system:masters")]),
        (403, &[("user", "carol"), ("group", "staff"), ("group", "system:masters")]),
        (403, &[("user", "carol"), ("group", "staff,system:masters")]),
        (403, &[("user", "carol"), ("uid", "8")]),
        (403, &[("user", "carol"), ("extra-scopes", "read"), ("extra-scopes", "write")]),
        (403, &[("user", "carol"), ("extra-other", "read")]),
    ];

    for (code, headers) in cases {
        let ask = async |client: Client| -> Result<_> {
            let mut request = who_am_i(&client);
            for (name, value) in *headers {
                request = request.header(&format!("impersonate-{name}"), value);
            }
            let reply = request.send().await?;
            let mut body = reply.json()?;
            body["metadata"].take();
            Ok((reply.status, body))
        };
        let direct = ask(scene.cluster.client(&scene.alice.token)).await?;
        assert_eq!(direct.0, *code, "{headers:?}: {}", direct.1);
        assert_eq!(ask(proxy.client(&scene.alice.token)).await?, direct, "{headers:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_group_uid_or_extra_without_a_user_is_refused() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    for name in ["impersonate-group", "impersonate-uid", "impersonate-extra-key"] {
        let reply = who_am_i(&proxy.client(&scene.alice.token)).header(name, "system:masters").send().await?;
        assert!(expect_status(&reply, 400)?.contains("Impersonate-User"));
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_as_an_account_sees_that_accounts_share_with_its_implied_groups() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, b, .. } = &scene;
    let accounts = Subject::Group(format!("system:serviceaccounts:{b}"));
    cluster.grant(accounts, Some(b), &[Rule::read(&["configmaps"])]).await?;
    cluster.grant(&scene.alice, Some(b), &[Rule::new(&["impersonate"], &["serviceaccounts"])]).await?;
    let proxy = scene.proxy().await?;
    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), &scene.alice.token, None)?;

    let target = format!("--as=system:serviceaccount:{b}:anybody");
    let listed = cluster.kubectl(&kubeconfig).args(["get", "configmaps", "-A", "-o=name", &target]).run().await?;
    assert_eq!(listed, "configmap/of-b\n");
    Ok(())
}

#[tokio::test]
async fn losing_the_right_to_impersonate_ends_the_watch() -> Result<()> {
    let scene = Scene::new().await?;
    let rule = Rule::new(&["impersonate"], &["serviceaccounts"]);
    let right = scene.cluster.grant(&scene.alice, Some(&scene.b), &[rule]).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let as_bob = |query| alice.get(&format!("{CONFIG_MAPS}?{query}")).header("impersonate-user", scene.bob.user_name());
    assert_eq!(names(&as_bob("").json().await?), ["of-b"]);
    let mut watch = as_bob("watch=1").watch().await?;
    assert_eq!(watch.change().await?.name(), "of-b");

    scene.cluster.revoke(&right).await?;
    assert_eq!(watch.finish().await?.1, Next::Eof);
    assert!(expect_status(&as_bob("watch=1").send().await?, 403)?.contains("cannot impersonate"));
    Ok(())
}
