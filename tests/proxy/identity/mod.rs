//! Who the API server takes a request to be from.

mod forwarding;
mod impersonation;
mod tokens;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Client, Request};

fn who_am_i(client: &Client) -> Request {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review)
}

async fn user_info(request: Request) -> Result<Value> {
    Ok(request.json().await?["status"]["userInfo"].take())
}
