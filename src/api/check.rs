//! How a command learns what only the controller or an agent can tell, before it shows its plan. It annotates an object
//! with a question, reads the answer there, and removes both.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check<Question> {
    pub id: String,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult<Answer> {
    pub id: String,
    /// An error is why the work would fail.
    pub outcome: Result<Answer, String>,
}

/// What a directory that is to be imported needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportSize {
    pub directory: crate::types::Bytes,
    /// A Quota also limits the number of files.
    pub quota: crate::types::Bytes,
}
