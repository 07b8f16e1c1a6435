//! Writing kubeconfig files.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::process::write_file;
use crate::{Certificate, Endpoint};

#[derive(Clone, Copy, Debug)]
pub enum Credential<'a> {
    Token(&'a str),
    TokenFile(&'a Path),
    Certificate(&'a Certificate),
}

impl Endpoint {
    /// Writes a kubeconfig for this server to `path`. The authority and any certificate go in files beside it.
    pub fn write_kubeconfig(&self, path: &Path, credential: Credential, namespace: Option<&str>) -> Result<()> {
        let beside = |extension: &str, contents: &str| {
            let file = std::path::absolute(path.with_extension(extension))?;
            write_file(&file, contents).map(|()| file)
        };
        let user = match credential {
            Credential::Token(token) => json!({"token": token}),
            Credential::TokenFile(file) => json!({"tokenFile": file}),
            Credential::Certificate(Certificate { cert, key }) => {
                json!({"client-certificate": beside("crt", cert)?, "client-key": beside("key", key)?})
            }
        };
        let cluster = json!({"server": self.url(), "certificate-authority": beside("ca.crt", &self.ca)?});
        write_file(path, &render(&cluster, &user, namespace))
    }
}

pub(crate) fn render(cluster: &serde_json::Value, user: &serde_json::Value, namespace: Option<&str>) -> String {
    let context = json!({"cluster": "testbed", "user": "testbed", "namespace": namespace.unwrap_or("default")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "testbed", "user": user}],
        "contexts": [{"name": "testbed", "context": context}],
    });
    format!("{config:#}\n")
}
