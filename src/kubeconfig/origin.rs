//! Where a server's address and a credential for it are to be found.

use std::{
    env,
    fmt::{self, Display},
    path::PathBuf,
};

use kube_client::Config;

pub enum Origin {
    /// Named by `--kubeconfig`.
    File(PathBuf),
    /// Named by `$KUBECONFIG`, or in the home folder. Those that exist are merged.
    Defaults(Vec<PathBuf>),
    /// The pod's ServiceAccount.
    Pod,
}

impl Origin {
    /// For the proxy, which prefers its pod's account to a file in the home folder.
    pub fn for_server(flag: Option<PathBuf>) -> Self {
        Self::named(flag).or_else(Self::pod).unwrap_or_else(|| Self::Defaults(vec![home()]))
    }

    /// For a subcommand, which prefers that file, as kubectl does.
    pub fn for_command(flag: Option<PathBuf>) -> Self {
        let pod = || Self::pod().filter(|_| !home().exists());
        Self::named(flag).or_else(pod).unwrap_or_else(|| Self::Defaults(vec![home()]))
    }

    fn named(flag: Option<PathBuf>) -> Option<Self> {
        flag.map(Self::File).or_else(|| {
            let list = env::var_os("KUBECONFIG")?;
            let paths: Vec<_> = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
            (!paths.is_empty()).then_some(Self::Defaults(paths))
        })
    }

    fn pod() -> Option<Self> {
        Config::incluster().is_ok().then_some(Self::Pod)
    }
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or_default().join(".kube/config")
}

impl Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(formatter, "the kubeconfig {}", path.display()),
            Self::Defaults(paths) => {
                let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
                write!(formatter, "the default kubeconfig {}", paths.join(":"))
            }
            Self::Pod => write!(formatter, "the pod's ServiceAccount"),
        }
    }
}
