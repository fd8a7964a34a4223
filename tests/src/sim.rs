//! The simulator's command line.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Command,
};

/// Which provider serves the simulated adapters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provider {
    /// qedr-rs.
    Ours,
    /// The machine's libqedr.
    Stock,
    /// A given library.
    File(PathBuf),
}

/// A generation of the kernel driver, by how it reports DPM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// From before DPM was reported.
    NoDpmFlag,
    /// With `dpm_enabled`.
    DpmEnabled,
    /// With `dpm_flags` and the DPM sizes.
    DpmSizes,
    /// Today's.
    Current,
    /// Today's, with this project's patches.
    Patched,
}

impl Kernel {
    /// The unpatched ones, oldest first.
    pub const ALL: [Self; 4] = [Self::NoDpmFlag, Self::DpmEnabled, Self::DpmSizes, Self::Current];

    fn name(self) -> &'static str {
        match self {
            Self::NoDpmFlag => "no-dpm-flag",
            Self::DpmEnabled => "dpm-enabled",
            Self::DpmSizes => "dpm-sizes",
            Self::Current => "current",
            Self::Patched => "patched",
        }
    }
}

/// The options of one run of `qedr-sim`. By default: our provider, RoCE, DPM, today's kernel.
#[derive(Clone, Debug)]
pub struct Sim {
    /// The provider.
    pub provider: Provider,
    /// iWARP rather than RoCE.
    pub iwarp: bool,
    /// Whether the adapter has DPM turned on.
    pub dpm: bool,
    /// The kernel generation.
    pub kernel: Kernel,
    options: Vec<OsString>,
    wrapper: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    seconds: u32,
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl Sim {
    /// The default options.
    pub fn new() -> Self {
        Self {
            provider: Provider::Ours,
            iwarp: false,
            dpm: true,
            kernel: Kernel::Current,
            options: Vec::new(),
            wrapper: Vec::new(),
            env: Vec::new(),
            seconds: 600,
        }
    }

    /// RoCE, then iWARP.
    pub fn protocols() -> [Self; 2] {
        [Self::new(), Self::new().iwarp()]
    }

    /// Every kernel generation on both protocols, with DPM on and off.
    pub fn matrix() -> impl Iterator<Item = Self> {
        let with_dpm = Self::protocols().into_iter().flat_map(|sim| [sim.clone(), sim.no_dpm()]);
        with_dpm.flat_map(|sim| Kernel::ALL.map(|kernel| sim.clone().kernel(kernel)))
    }

    /// Chooses the provider.
    pub fn provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Chooses stock libqedr.
    pub fn stock(self) -> Self {
        self.provider(Provider::Stock)
    }

    /// Chooses iWARP.
    pub fn iwarp(self) -> Self {
        Self { iwarp: true, ..self }
    }

    /// Turns DPM off.
    pub fn no_dpm(self) -> Self {
        Self { dpm: false, ..self }
    }

    /// Chooses the kernel generation.
    pub fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// Chooses the kernel with this project's patches.
    pub fn patched(self) -> Self {
        self.kernel(Kernel::Patched)
    }

    /// Has firmware let a send invalidate an ordinary memory region.
    pub fn invalidating(self) -> Self {
        self.options(["--quirk", "invalidate-regions"])
    }

    /// Has our provider coalesce doorbells.
    pub fn coalescing(self) -> Self {
        self.env("QEDR_RS_COALESCE", "1")
    }

    /// Whether the kernel lets a provider use enhanced DPM.
    pub fn grants_enhanced_dpm(&self) -> bool {
        self.dpm && !self.iwarp && self.kernel != Kernel::NoDpmFlag
    }

    /// Whether the kernel lets a provider use legacy DPM.
    pub fn grants_legacy_dpm(&self) -> bool {
        self.dpm && matches!(self.kernel, Kernel::DpmSizes | Kernel::Current | Kernel::Patched)
    }

    /// Adds any other options of `qedr-sim run`.
    pub fn options(mut self, options: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.options.extend(options.into_iter().map(Into::into));
        self
    }

    /// Runs the program under another one inside the simulator, such as valgrind.
    pub fn under(mut self, wrapper: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.wrapper.extend(wrapper.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets how long the run may take before it is ended with status 124.
    pub fn timeout(self, seconds: u32) -> Self {
        Self { seconds, ..self }
    }

    /// The command that runs `program` on the simulator; add the program's arguments to it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let provider = match &self.provider {
            Provider::Ours => OsStr::new("rs"),
            Provider::Stock => OsStr::new("stock"),
            Provider::File(path) => path.as_os_str(),
        };
        let mut command = Command::new("timeout");
        command.args(["--foreground", "--kill-after=10", &self.seconds.to_string()]);
        command.arg(built("qedr-sim")).args(["run", "--quiet", "--provider"]).arg(provider);
        command.args(["--kernel", self.kernel.name()]);
        command.args(self.iwarp.then_some("--iwarp")).args((!self.dpm).then_some("--no-dpm"));
        command.args(&self.options).arg("--").args(&self.wrapper).arg(program);
        command.env_remove("VERBS_LOG_LEVEL").env_remove("VERBS_LOG_FILE");
        command.envs(self.env.iter().cloned());
        command
    }
}

/// The path of a file that cargo built for the same profile as this test.
///
/// # Panics
/// If it is missing.
pub fn built(name: &str) -> PathBuf {
    let test = env::current_exe().expect("the test's own path");
    let path = test.ancestors().nth(2).expect("a test in target/PROFILE/deps").join(name);
    assert!(path.exists(), "{} is missing: cargo build --release --workspace", path.display());
    path
}
