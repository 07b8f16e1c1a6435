//! A named pipe, as a sink that blocks until the test reads it.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use testbed::{PATIENCE, scratch_dir};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe::{OpenOptions, Receiver},
    time::timeout,
};

pub struct Pipe {
    pub path: PathBuf,
    reader: BufReader<Receiver>,
    _dir: TempDir,
}

impl Pipe {
    pub fn new() -> Result<Self> {
        let dir = scratch_dir("pipe")?;
        let path = dir.path().join("pipe");
        ensure!(Command::new("mkfifo").arg(&path).status()?.success(), "mkfifo failed");
        let reader = BufReader::new(OpenOptions::new().read_write(true).open_receiver(&path)?);
        Ok(Self { path, reader, _dir: dir })
    }

    /// Reads up to the next line that holds `text`.
    pub async fn find(&mut self, text: &str) -> Result<String> {
        let search = async {
            let mut line = String::new();
            while !line.contains(text) {
                line.clear();
                self.reader.read_line(&mut line).await?;
            }
            Ok(line)
        };
        timeout(PATIENCE, search).await.with_context(|| format!("no line holds {text:?}"))?
    }
}
