//! When a changed config file is taken.
//!
//! YAML that is cut short is often still valid, and would silently drop a tenant's narrowing. So new content must
//! stand still for two polls and must not look like a cut. The path is opened afresh each time, which follows a
//! ConfigMap's symlink swap.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};

use super::{Config, yaml};

/// Eight times what a ConfigMap can hold.
const MAX_BYTES: u64 = 8 << 20;

pub struct ConfigFile {
    path: PathBuf,
    running: Running,
    /// What the last poll saw.
    seen: Sighting,
    /// Whether `seen` has been taken or refused.
    judged: bool,
}

/// The file behind the config in force.
struct Running {
    /// Held open, so that a later file cannot reuse its inode number.
    file: File,
    text: String,
}

/// A file's device and inode numbers with its content, or why it could not be read.
type Sighting = Result<((u64, u64), Vec<u8>), String>;

impl ConfigFile {
    pub fn open(path: PathBuf) -> anyhow::Result<(Self, Config)> {
        let about = || format!("config file {}", path.display());
        let (file, bytes) = read(&path).with_context(about)?;
        let config = parse(&path, &bytes).with_context(about)?;
        let running = Running { text: yaml::decode(&bytes)?, file };
        let seen = Ok((inode(&running.file), bytes));
        Ok((Self { path, running, seen, judged: true }, config))
    }

    /// Looks at the file, and reports each new content once. `force` judges it at once, changed or not.
    pub fn poll(&mut self, force: bool) -> Option<anyhow::Result<Config>> {
        let found = read(&self.path);
        let sighting = match &found {
            Ok((file, bytes)) => Ok((inode(file), bytes.clone())),
            Err(error) => Err(error.to_string()),
        };
        let is_new = sighting != self.seen;
        if is_new {
            (self.seen, self.judged) = (sighting, false);
        }
        if !force && (is_new || self.judged) {
            return None;
        }
        self.judged = true;
        let taken = found.map_err(|error| anyhow!(error)).and_then(|(file, bytes)| self.take(file, &bytes, force));
        Some(taken.with_context(|| format!("config file {}", self.path.display())))
    }

    fn take(&mut self, file: File, bytes: &[u8], force: bool) -> anyhow::Result<Config> {
        let config = parse(&self.path, bytes)?;
        let text = yaml::decode(bytes)?;
        // A rename or a signal is the writer's word that it has finished.
        let is_vouched_for = force || inode(&file) != inode(&self.running.file);
        if let Some(sign) = sign_of_a_cut(&self.running.text, &text, is_vouched_for) {
            bail!("it looks half-written: {sign}");
        }
        self.running = Running { file, text };
        Ok(config)
    }
}

fn read(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    if (&file).take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok((file, bytes))
}

fn inode(file: &File) -> (u64, u64) {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino())).unwrap_or_default()
}

/// Parses the file, whose relative paths start at its own folder.
fn parse(path: &Path, bytes: &[u8]) -> anyhow::Result<Config> {
    let mut config = Config::parse(bytes)?;
    let folder = path.parent().unwrap_or(path);
    for jwks_file in config.authentication.jwt.iter_mut().filter_map(|issuer| issuer.jwks_file.as_mut()) {
        *jwks_file = folder.join(&jwks_file);
    }
    Ok(config)
}

/// Why `new`, which is valid, may be only the start of what its writer meant.
fn sign_of_a_cut(running: &str, new: &str, is_vouched_for: bool) -> Option<&'static str> {
    if has_end_marker(new) || is_braced(new) {
        return None;
    }
    let lost_tail = running.strip_prefix(new).filter(|tail| !tail.is_empty());
    if has_end_marker(running) {
        Some("the running file ends with a `...` line and this one does not; add that line")
    } else if !new.ends_with('\n') && (running.ends_with('\n') || lost_tail.is_some()) {
        Some("its last line is unfinished; end the file with a line break")
    } else if !is_vouched_for && lost_tail.is_some_and(|tail| content_lines(tail).next().is_some()) {
        Some("it is the running file without its last lines; if that is meant, send SIGHUP or add a last line `...`")
    } else {
        None
    }
}

fn content_lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
}

fn has_end_marker(text: &str) -> bool {
    content_lines(text).next_back().is_some_and(|line| line.starts_with("..."))
}

/// JSON and flow-style YAML parse only once their closing brace is there.
fn is_braced(text: &str) -> bool {
    let mut lines = content_lines(text).map(|line| line.trim_start_matches("---").trim());
    lines.find(|line| !line.is_empty()).is_some_and(|line| line.starts_with('{'))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use tempfile::TempDir;

    use super::*;

    const WIDE: &str = "tenants:\n  - name: a\n    match: {groups: [a]}\n";
    const NARROW: &str = "tenants:\n  - name: a\n    match: {groups: [a]}\n    namespaces:\n      - team-a\n";

    struct Fixture {
        folder: TempDir,
        file: ConfigFile,
    }

    impl Fixture {
        fn running(text: &str) -> Self {
            let folder = TempDir::new().unwrap();
            fs::write(folder.path().join("config.yaml"), text).unwrap();
            let (file, _) = ConfigFile::open(folder.path().join("config.yaml")).unwrap();
            Self { folder, file }
        }

        fn overwrite(&mut self, text: &str) -> Result<Config, String> {
            fs::write(&self.file.path, text).unwrap();
            self.verdict()
        }

        fn replace(&mut self, text: &str) -> Result<Config, String> {
            fs::write(self.folder.path().join("next"), text).unwrap();
            fs::rename(self.folder.path().join("next"), &self.file.path).unwrap();
            self.verdict()
        }

        /// A change is judged on the second poll, and only then.
        fn verdict(&mut self) -> Result<Config, String> {
            assert!(self.file.poll(false).is_none());
            let verdict = self.file.poll(false).expect("a verdict");
            assert!(self.file.poll(false).is_none());
            verdict.map_err(|error| format!("{error:#}"))
        }
    }

    fn config(text: &str) -> Result<Config, String> {
        Config::parse(text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn content_that_keeps_changing_is_not_taken() {
        let mut fixture = Fixture::running("{}");
        assert!(fixture.file.poll(false).is_none());
        fs::write(&fixture.file.path, WIDE).unwrap();
        assert!(fixture.file.poll(false).is_none());
        assert_eq!(fixture.overwrite(NARROW), config(NARROW));
    }

    #[test]
    fn a_bad_empty_or_missing_file_is_reported_once_and_so_is_the_recovery() {
        let mut fixture = Fixture::running(NARROW);
        assert!(fixture.overwrite("tenant: []\n").unwrap_err().contains("config.yaml: line 1, column 1: unknown key"));
        assert!(fixture.overwrite("").unwrap_err().contains("empty"));
        fs::remove_file(&fixture.file.path).unwrap();
        assert!(fixture.verdict().unwrap_err().contains("No such file"));
        assert_eq!(fixture.overwrite(NARROW), config(NARROW));
    }

    #[test]
    fn no_cut_of_the_running_file_is_taken() {
        let mut fixture = Fixture::running(NARROW);
        for length in 0..NARROW.len() {
            assert!(fixture.overwrite(&NARROW[..length]).is_err(), "{:?}", &NARROW[..length]);
        }
    }

    #[test]
    fn with_an_end_marker_no_cut_of_any_new_file_is_taken() {
        let mut fixture = Fixture::running("cache: {maxTypes: 7}\n...\n");
        let next = format!("{NARROW}...");
        for length in 0..next.len() {
            assert!(fixture.replace(&next[..length]).is_err(), "{:?}", &next[..length]);
            assert!(fixture.file.poll(true).unwrap().is_err());
        }
        assert_eq!(fixture.replace(&next), config(NARROW));
    }

    #[test]
    fn an_unfinished_line_is_refused_unless_the_file_is_json() {
        let mut fixture = Fixture::running(NARROW);
        assert!(fixture.replace("cache:\n  maxTypes: 5").unwrap_err().contains("line break"));
        assert!(fixture.file.poll(true).unwrap().is_err());
        assert_eq!(fixture.overwrite(r#"{"cache": {"maxTypes": 5}}"#).unwrap().cache.max_types, 5);
    }

    #[test]
    fn last_lines_can_be_removed_on_purpose() {
        assert_eq!(Fixture::running(NARROW).replace(WIDE), config(WIDE));
        assert_eq!(Fixture::running(NARROW).overwrite(&format!("{WIDE}...\n")), config(WIDE));
        assert_eq!(Fixture::running(&format!("{WIDE}# a note\n")).overwrite(WIDE), config(WIDE));

        let mut fixture = Fixture::running(NARROW);
        assert!(fixture.overwrite(WIDE).unwrap_err().contains("SIGHUP"));
        assert_eq!(fixture.file.poll(true).unwrap().ok(), config(WIDE).ok());
    }

    #[test]
    fn a_config_map_swap_is_followed() {
        let folder = TempDir::new().unwrap();
        let at = |name: &str| folder.path().join(name);
        let publish = |version: &str, text: &str| {
            fs::create_dir(at(version)).unwrap();
            fs::write(at(version).join("config.yaml"), text).unwrap();
            symlink(version, at("..data_tmp")).unwrap();
            fs::rename(at("..data_tmp"), at("..data")).unwrap();
        };
        publish("..1", NARROW);
        symlink("..data/config.yaml", at("config.yaml")).unwrap();
        let (mut file, _) = ConfigFile::open(at("config.yaml")).unwrap();
        publish("..2", WIDE);
        fs::remove_dir_all(at("..1")).unwrap();
        assert!(file.poll(false).is_none());
        assert_eq!(file.poll(false).unwrap().ok(), config(WIDE).ok());
    }

    #[test]
    fn a_jwks_file_is_relative_to_the_config() {
        let mut fixture = Fixture::running("{}");
        let text = "authentication: {jwt: [{issuer: {url: 'https://a.example', audiences: [a], jwksFile: keys.json}, \
                    claimMappings: {username: {claim: sub, prefix: ''}}}]}\n";
        let issuers = fixture.overwrite(text).unwrap().authentication.jwt;
        assert_eq!(issuers[0].jwks_file, Some(fixture.folder.path().join("keys.json")));
    }
}
