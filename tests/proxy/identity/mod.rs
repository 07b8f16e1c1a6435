//! Who the API server takes a request to be from.

mod forwarding;
mod impersonation;
mod own_token;
pub mod prefix;
mod tokens;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Client, Request};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

fn who_am_i(client: &Client) -> Request {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    client.post(WHO_AM_I, &review)
}

async fn user_info(request: Request) -> Result<Value> {
    Ok(request.json().await?["status"]["userInfo"].take())
}
