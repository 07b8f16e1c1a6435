//! `tenantmux check`, and `serve` with a file that it refuses.

use anyhow::Result;
use testbed::{ControlPlane, Output, scratch_dir};

use super::support::tenantmux;

const CLEAN: &str = "tenants:\n  - name: team-a\n    match: {groups: [a]}\n    namespaces: [team-a]\n";

async fn check(content: &str) -> Result<Output> {
    let dir = scratch_dir("check")?;
    let file = dir.path().join("config.yaml").display().to_string();
    std::fs::write(&file, content)?;
    let output = tenantmux(&["check", "--config", &file]).await?;
    Ok(Output { stdout: output.stdout.replace(&file, "FILE"), ..output })
}

#[tokio::test]
async fn files_as_people_save_them_read_like_clean_ones() -> Result<()> {
    let clean = check(CLEAN).await?;
    assert!(clean.status.success() && clean.stdout.contains("narrowed to team-a"), "{clean:?}");
    for saved in [
        &*CLEAN.replace('\n', "\r\n"),
        &format!("\u{feff}{CLEAN}"),
        &format!("# Ours.\n---\n{}", CLEAN.replace('\n', " # A remark.\n")),
        r#"{"tenants": [{"name": "team-a", "match": {"groups": ["a"]}, "namespaces": ["team-a"]}]}"#,
    ] {
        assert_eq!(check(saved).await?.stdout, clean.stdout, "{saved:?}");
    }
    Ok(())
}

#[tokio::test]
async fn errors_name_their_place_and_cause() -> Result<()> {
    let with_cel = "authentication:\n  jwt:\n    - issuer: {url: 'https://a.invalid', audiences: [a]}\n      \
                    claimMappings: {username: {expression: claims.sub}}\n";
    for (content, words) in [
        (&*CLEAN.replace("namespaces", "namespace"), ["line 4, column 5", "did you mean \"namespaces\""]),
        (with_cel, ["line 4", "expression"]),
        ("", ["config.yaml", "empty"]),
    ] {
        let output = check(content).await?;
        assert_eq!(output.status.code(), Some(1));
        assert!(words.iter().all(|words| output.stderr.contains(words)), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn serve_does_not_start_with_an_invalid_file() -> Result<()> {
    let proxy = crate::proxy().config("tenant: []\n").spawn(ControlPlane::shared().await?).await?;
    assert_eq!(proxy.wait_exit().await?.code(), Some(1));
    assert!(proxy.logs().contains("did you mean \"tenants\""));
    Ok(())
}
