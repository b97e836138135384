//! Configs and modes, of a subject and of the whole registry.

use std::collections::BTreeMap;

use geminga_catalog::registry::{Mode, Registry, Subject, WHOLE_REGISTRY};
use geminga_protocol::schema::Compatibility;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::backend::{Backend, Draft};
use crate::listing::all_subjects;
use crate::proposal::is_unset;
use crate::reply::{Answer, Code, no_subject, ok};
use crate::request::{Request, subject_name};

const LEVELS: [(&str, Compatibility); 7] = [
    ("NONE", Compatibility::Always),
    ("BACKWARD", Compatibility::Backward),
    ("BACKWARD_TRANSITIVE", Compatibility::BackwardTransitive),
    ("FORWARD", Compatibility::Forward),
    ("FORWARD_TRANSITIVE", Compatibility::ForwardTransitive),
    ("FULL", Compatibility::Full),
    ("FULL_TRANSITIVE", Compatibility::FullTransitive),
];

/// What applies to a subject: its own settings, or else the registry's, or else Confluent's defaults.
pub(crate) struct InForce {
    pub compatibility: Compatibility,
    pub normalize: bool,
    pub mode: Mode,
}

impl InForce {
    pub async fn of(registry: &Registry, subject: &Subject) -> Answer<Self> {
        let whole = registry.subject(WHOLE_REGISTRY).await?;
        Ok(Self {
            compatibility: subject
                .compatibility()
                .or(whole.compatibility())
                .unwrap_or(Compatibility::Backward),
            normalize: subject.normalize().or(whole.normalize()).unwrap_or(false),
            mode: subject.mode().or(whole.mode()).unwrap_or(Mode::ReadWrite),
        })
    }

    pub fn check_writable(&self, name: &str) -> Answer<()> {
        if self.mode == Mode::ReadOnly {
            return Err(Code::NotPermitted.because(format!("Subject {name} is in read-only mode")));
        }
        Ok(())
    }

    pub fn level_name(&self) -> &'static str {
        LEVELS.iter().find(|(_, level)| *level == self.compatibility).map_or("NONE", |(name, _)| name)
    }

    fn config(&self) -> Value {
        let mut config = json!({"compatibilityLevel": self.level_name()});
        if self.normalize {
            config["normalize"] = true.into();
        }
        config
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GivenConfig {
    compatibility: Option<String>,
    /// As a GET has it.
    compatibility_level: Option<String>,
    normalize: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct GivenMode {
    mode: Option<String>,
}

/// The subject that holds the settings which a path names.
fn holder(name: Option<&str>) -> Answer<&str> {
    name.filter(|name| *name != ":.:").map_or(Ok(WHOLE_REGISTRY), subject_name)
}

/// What is in force, unless that must be the subject's own and `is_set` says that it is not.
async fn read(
    backend: &Backend,
    request: &Request,
    name: &str,
    is_set: fn(&Subject) -> bool,
) -> Answer<Option<InForce>> {
    let registry = backend.registry(request).await?;
    let subject = registry.subject(name).await?;
    let is_shown = name == WHOLE_REGISTRY || request.flag("defaulttoglobal") || is_set(&subject);
    Ok(Some(InForce::of(&registry, &subject).await?).filter(|_| is_shown))
}

fn has_config(subject: &Subject) -> bool {
    subject.compatibility().is_some() || subject.normalize().is_some()
}

pub(crate) async fn config(backend: &Backend, request: &Request, name: Option<&str>) -> Answer {
    let name = holder(name)?;
    match request.method() {
        "GET" => {
            let unset = format!("Subject '{name}' does not have subject-level compatibility configured");
            ok(read(backend, request, name, has_config)
                .await?
                .ok_or(Code::NoSubjectConfig.because(unset))?
                .config())
        }
        "PUT" => set_config(backend, request, name).await,
        "DELETE" => {
            let unset = |mut draft: Draft| async move {
                let before = InForce::of(&draft.registry, &draft.subject).await?;
                before.check_writable(name)?;
                if name != WHOLE_REGISTRY && !has_config(&draft.subject) {
                    return Err(no_subject(name));
                }
                draft.subject.configure(None, None, draft.stamp);
                draft.decided(before.config())
            };
            ok(backend.change(request, name, unset).await?)
        }
        _ => Err(request.lacking()),
    }
}

async fn set_config(backend: &Backend, request: &Request, name: &str) -> Answer {
    let GivenConfig { compatibility, compatibility_level, normalize, others } = request.json()?;
    if let Some((field, _)) = others.iter().find(|(_, value)| !is_unset(value)) {
        return Err(Code::InvalidConfig.because(format!("Geminga cannot honour {field:.60}: leave it out")));
    }
    let find = |given: String| {
        LEVELS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&given)).ok_or_else(|| {
            let names = LEVELS.map(|(name, _)| name).join(", ");
            Code::InvalidConfig.because(format!("Invalid compatibility level. Valid values are {names}"))
        })
    };
    let level = compatibility.or(compatibility_level).map(find).transpose()?;
    let set = |mut draft: Draft| async move {
        InForce::of(&draft.registry, &draft.subject).await?.check_writable(name)?;
        let subject = &mut draft.subject;
        let compatibility = level.map(|(_, level)| level).or(subject.compatibility());
        subject.configure(compatibility, normalize.or(subject.normalize()), draft.stamp);
        draft.decided(())
    };
    backend.change(request, name, set).await?;
    let echoed = [("compatibility", json!(level.map(|(name, _)| name))), ("normalize", json!(normalize))];
    ok(echoed.into_iter().filter(|(_, value)| !value.is_null()).collect::<BTreeMap<_, _>>())
}

pub(crate) async fn mode(backend: &Backend, request: &Request, name: Option<&str>) -> Answer {
    let name = holder(name)?;
    let mode = match request.method() {
        "GET" => {
            let unset = format!("Subject '{name}' does not have subject-level mode configured");
            let settings = read(backend, request, name, |subject| subject.mode().is_some()).await?;
            settings.ok_or(Code::NoSubjectMode.because(unset))?.mode
        }
        "PUT" => set_mode(backend, request, name).await?,
        "DELETE" => {
            let unset = |mut draft: Draft| async move {
                let usual = (name == WHOLE_REGISTRY).then_some(Mode::ReadWrite);
                let before = draft.subject.mode().or(usual).ok_or_else(|| no_subject(name))?;
                draft.subject.set_mode(None, draft.stamp);
                draft.decided(before)
            };
            backend.change(request, name, unset).await?
        }
        _ => return Err(request.lacking()),
    };
    ok(json!({"mode": mode}))
}

async fn set_mode(backend: &Backend, request: &Request, name: &str) -> Answer<Mode> {
    let given = request.json::<GivenMode>()?.mode.unwrap_or_default().to_uppercase();
    let invalid =
        |_| Code::InvalidMode.because("Invalid mode. Valid values are READWRITE, READONLY and IMPORT");
    let mode: Mode = serde_json::from_value(given.into()).map_err(invalid)?;
    let set = |mut draft: Draft| async move {
        let before = InForce::of(&draft.registry, &draft.subject).await?.mode;
        if mode == Mode::Import && before != mode && !request.flag("force") {
            let is_live = |subject: &Subject| subject.live().next().is_some();
            let others =
                if name == WHOLE_REGISTRY { all_subjects(&draft.registry, "").await? } else { Vec::new() };
            if is_live(&draft.subject) || others.iter().any(|(_, subject)| is_live(subject)) {
                return Err(
                    Code::NotPermitted.because("Cannot import since found existing subjects: add force=true")
                );
            }
        }
        draft.subject.set_mode(Some(mode), draft.stamp);
        draft.decided(mode)
    };
    backend.change(request, name, set).await
}
