//! What one scenario came to.

use serde::Serialize;

use super::figure::Row;

#[derive(Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub setting: String,
    pub rows: Vec<Row>,
    pub failure: Option<String>,
}
