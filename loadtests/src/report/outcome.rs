//! What one scenario came to.

use serde::Serialize;

use super::figure::Row;

#[derive(Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub setting: String,
    /// The program that was measured in the proxy's place.
    pub yardstick: Option<&'static str>,
    pub rows: Vec<Row>,
    pub failure: Option<String>,
}
