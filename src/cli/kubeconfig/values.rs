//! The forms that the flags' values must have.

use std::time::Duration;

use http::Uri;

use crate::api::is_dns_subdomain;

/// The bounds of a TokenRequest.
const SHORTEST_LIFE: Duration = Duration::from_mins(10);
const LONGEST_LIFE: Duration = Duration::from_secs(1 << 32);

pub fn is_plain_https(text: &str) -> bool {
    let has_host = text.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(|host| !host.is_empty()));
    has_host && text.starts_with("https://") && !text.contains(['?', '#', '@'])
}

pub fn parse_server(text: &str) -> Result<String, &'static str> {
    if !is_plain_https(text) {
        return Err("expected an https URL, such as https://proxy.example.com:8443");
    }
    Ok(text.trim_end_matches('/').to_owned())
}

/// These names go into URLs and into a command that the user may paste.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    if !is_dns_subdomain(text) {
        return Err("expected a Kubernetes name: lower-case letters, digits, and inner dashes or dots");
    }
    Ok(text.to_owned())
}

pub fn parse_life(text: &str) -> Result<Duration, String> {
    let life = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if !(SHORTEST_LIFE..=LONGEST_LIFE).contains(&life) {
        return Err("the API server issues tokens for at least 10 minutes and at most 136 years".to_owned());
    }
    Ok(life)
}

pub fn parse_path(text: &str) -> Result<String, &'static str> {
    if !text.starts_with('/') || text.contains(char::is_control) {
        return Err("expected an absolute path inside the pod, such as /var/run/secrets/tenantmux/token");
    }
    Ok(text.to_owned())
}

pub fn parse_repository(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return Err("expected one repository's URL, or a pattern such as https://git.example.com/team-a/*");
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_checked_before_anything_is_created() {
        assert_eq!(parse_server("https://proxy.example:8443/").unwrap(), "https://proxy.example:8443");
        for server in ["proxy.example", "http://proxy.example", "https://", "https://a:b@proxy.example", "https://a/?b"]
        {
            assert!(parse_server(server).is_err(), "{server}");
        }
        assert!(parse_name("team-a.v2").is_ok());
        for name in ["", "..", "a/b", "Team", "-a", "a b", "a;b"] {
            assert!(parse_name(name).is_err(), "{name}");
        }
        assert_eq!(parse_life("90d"), Ok(Duration::from_hours(90 * 24)));
        for life in ["9m", "200y", "3600"] {
            assert!(parse_life(life).is_err(), "{life}");
        }
    }
}
