//! Turns an agent's settings into the policy of its sandbox.

use std::{collections::BTreeMap, path::Path};

use super::{AgentSettings, Interface, Kind};
use crate::{
    cost::Tokens,
    outcome::Unavailable,
    presets::Account,
    process::{Ability, ProgramSettings},
    sandbox::{self, HostRule, Mechanism, ModelApi, OwnersCommand, Policy, SandboxSettings},
};

const UNCONFINED: &str = "It is NOT CONFINED: it runs as you";

impl AgentSettings {
    /// `None` if the agent is no program, or has `sandbox = false`.
    fn policy(&self) -> Option<Result<Policy, String>> {
        let Kind::Program(interface, program) = &self.kind else {
            return None;
        };
        Some(policy(*interface, program, program.sandbox.as_ref()?))
    }

    /// How the agent is confined on this machine. With no sandbox, it runs only if it has no tools.
    pub(crate) fn confinement(&self) -> Result<Option<(Mechanism, Policy)>, Unavailable> {
        let policy = self.policy().transpose();
        let Some(policy) = policy.map_err(Unavailable::CannotStart)? else {
            return Ok(None);
        };
        match sandbox::mechanism() {
            Ok(mechanism) => Ok(Some((mechanism, policy))),
            Err(cause) if self.has_own_tools() => Err(Unavailable::NoSandbox(cause)),
            Err(_) => Ok(None),
        }
    }

    /// Whether the owner has set `sandbox = false`.
    pub fn runs_as_owner(&self) -> bool {
        matches!(&self.kind, Kind::Program(_, program) if program.sandbox.is_none())
    }

    /// What the agent can reach, in plain sentences without their full stops.
    pub fn describe_reach(&self) -> Vec<String> {
        match self.confinement() {
            Ok(Some((_, policy))) => policy.describe(),
            Ok(None) if self.runs_as_owner() => {
                vec![format!("{UNCONFINED}, since it has `sandbox = false`")]
            }
            Ok(None) if self.is_program() => {
                vec![format!(
                    "{UNCONFINED}, since no sandbox works on this machine"
                )]
            }
            Ok(None) => Vec::new(),
            Err(Unavailable::NoSandbox(_)) => {
                vec!["It will not start, since it cannot be confined here".into()]
            }
            Err(cause) => vec![format!("For now, {cause}")],
        }
    }

    /// How far Rouse knows what a run of this agent costs, for the owner who sets a limit on that.
    pub fn describe_costs(&self) -> &'static str {
        const LIVE: &str = "Rouse counts the cost while the agent works";
        let is_counted = matches!(self.confinement(), Ok(Some((_, it))) if it.counts_cost());
        match &self.kind {
            _ if is_counted => LIVE,
            Kind::Program(Interface::Preset(preset), _) if preset.limits_cost() => LIVE,
            Kind::Program(Interface::Preset(_), _) => {
                "this agent tells its cost only at its end, so no limit stops a run under way"
            }
            Kind::Program(Interface::Command, _) => {
                "Rouse cannot count this agent's cost, so no limit binds it"
            }
            Kind::Model(it) if self.prices.of_known(&it.model, Tokens::default()).is_some() => LIVE,
            Kind::Program(Interface::Acp, _) | Kind::Model(_) => {
                "a limit binds only if this agent reports its cost"
            }
        }
    }

    /// The agent's commands that may run as the owner.
    pub fn owners_commands(&self, base_dir: &Path) -> Vec<OwnersCommand> {
        let Kind::Program(interface, program) = &self.kind else {
            return Vec::new();
        };
        let own = (self.runs_as_owner()).then(|| [&program.command[..], &program.args].concat());
        // Where runs write, `prepare` is confined too.
        let is_confined = matches!(self.policy(), Some(Ok(it)) if it.writes_its_folder);
        let prepare =
            (program.prepare.clone()).filter(|_| !is_confined || program.workdir.is_none());
        let folder = program.workdir(base_dir).unwrap_or(base_dir.into());
        let renews = matches!(interface, Interface::Preset(it) if it.renews_as_owner());
        // A renewal starts in the folder of the sign-in, which no run writes.
        let renewal = renews.then(|| (program.command.clone(), "/".into()));
        let all = own
            .into_iter()
            .chain(prepare)
            .map(|words| (words, folder.clone()));
        let all = all.chain(renewal);
        Vec::from_iter(all.map(|(words, cwd)| OwnersCommand::new(words, cwd, &program.env)))
    }
}

fn policy(
    interface: Interface,
    program: &ProgramSettings,
    additions: &SandboxSettings,
) -> Result<Policy, String> {
    let preset = match interface {
        Interface::Preset(preset) => Some(preset),
        Interface::Command | Interface::Acp => None,
    };
    let allows = |ability| preset.is_none() || program.allow.contains(&ability);
    let account = preset.map_or_else(Account::default, |it| it.account(program));
    let mut env = BTreeMap::from_iter(account.variables);
    env.extend((program.env.iter()).map(|(name, it)| (name.clone(), it.expose().to_owned())));
    // For a preset these say only where the owner's sign-in is.
    let unset = Vec::from_iter(preset.map(|it| it.info().home_variable));
    env.retain(|name, _| preset.is_none() || !(name == "HOME" || unset.contains(&name.as_str())));

    let apis = ModelApi::take_from(&mut env, account.key_variable.as_deref())?;
    let (apis, without_key): (Vec<_>, Vec<_>) = apis.into_iter().partition(ModelApi::has_key);
    let mut hosts = Vec::from_iter(
        without_key
            .iter()
            .filter_map(|it| HostRule::of_url(&it.url)),
    );
    let mut write = additions.write.clone();
    let mut own_keys = Vec::from_iter(account.key_variable.as_deref());
    own_keys.extend(preset.iter().flat_map(|it| it.info().sign_in_variables));
    let has_own_key = apis.iter().any(|api| api.has_key_in(&own_keys));
    // With a key, the provider's host stays closed, since it would take a stranger's key too.
    if !has_own_key {
        hosts.extend(account.hosts.iter().flat_map(|host| host.parse()));
        write.extend(account.folders);
    }
    match &additions.hosts {
        Some(named) => hosts.extend(named.iter().cloned()),
        None => hosts.extend(allows(Ability::Web).then_some(HostRule::PUBLIC)),
    }
    let shell_writes = allows(Ability::Shell) && !preset.is_some_and(|it| it.has_read_only_shell());
    Ok(Policy {
        workdir: program.workdir.clone(),
        writes_its_folder: allows(Ability::Write) || shell_writes || program.args_may_add_tools(),
        read: additions.read.clone(),
        write,
        hosts,
        apis,
        sign_in: account.sign_in.filter(|_| !has_own_key),
        env,
        unset,
        model: program.model.clone(),
        starts_rouse: interface == Interface::Acp,
    })
}
