//! Files that come with a message, and images that the agent's tools return.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Digest, ErrorCode, Failure};

/// The maximum size of one attachment.
pub const MAX_BYTES: u64 = 100 << 20;
/// The maximum number of attachments of one message, or of images in one tool's result.
pub const MAX_COUNT: usize = 20;
/// The maximum size of all that a session stores of both.
pub const MAX_SESSION_BYTES: u64 = 2 << 30;

/// The variable that names the folder of a shell turn's attachments.
pub const FOLDER_VARIABLE: &str = "BERTH_ATTACHMENTS";

/// Leaves room for the number that [`with_distinct_names`] adds, within a filesystem's 255.
const MAX_NAME_BYTES: usize = 250;

/// A file whose content is stored under its digest, by `PUT /v1/attachments/{digest}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attachment {
    /// The file's name, without a folder.
    pub name: String,
    pub digest: Digest,
    /// The file's size.
    pub bytes: u64,
}

/// Fails unless a file with this name and size can be attached.
pub fn check(name: &str, bytes: u64) -> Result<(), Failure> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len())
        || matches!(name, "." | "..")
        || name.contains(|c: char| c == '/' || c.is_control())
    {
        let message = format!(
            "{name:?} cannot name an attachment: use up to {MAX_NAME_BYTES} bytes, with no slash \
             or control character"
        );
        return Err(Failure::new(ErrorCode::InvalidRequest, message));
    }
    if bytes > MAX_BYTES {
        let message = format!(
            "{name} is larger than the limit of {} MiB for an attachment. Compress it, or copy it \
             into a session with: berth cp",
            MAX_BYTES >> 20
        );
        return Err(Failure::new(ErrorCode::TooLarge, message));
    }
    Ok(())
}

/// Fails if one message cannot have this many attachments.
pub fn check_count(count: usize) -> Result<(), Failure> {
    if count <= MAX_COUNT {
        return Ok(());
    }
    let message = format!(
        "a message can have {MAX_COUNT} attachments, and this one has {count}. Attach them as one \
         archive"
    );
    Err(Failure::new(ErrorCode::TooLarge, message))
}

/// Numbers the repeats of a name, since a message's files share a folder. A browser calls every
/// pasted screenshot `image.png`.
pub fn with_distinct_names(mut attachments: Vec<Attachment>) -> Vec<Attachment> {
    for index in 1..attachments.len() {
        let name = attachments[index].name.clone();
        if attachments[..index].iter().all(|earlier| earlier.name != name) {
            continue;
        }
        let extension = name.char_indices().skip(1).filter(|(_, c)| *c == '.').last();
        let (stem, extension) = name.split_at(extension.map_or(name.len(), |(at, _)| at));
        let is_free = |name: &String| attachments.iter().all(|other| other.name != *name);
        let free = (2..).map(|number| format!("{stem}-{number}{extension}")).find(is_free);
        attachments[index].name = free.expect("some number is free");
    }
    attachments
}

/// The format of an image that both models and browsers can show, by its first bytes. It is the
/// file's usual extension, and its media type after `image/`.
pub fn image_format(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_folder() {
        for name in ["a", ".env", "-rf", "Screenshot 9.41\u{202f}PM.png", "$(x) 'y'", "日本.csv"]
        {
            assert_eq!(check(name, MAX_BYTES), Ok(()));
        }
        for name in ["", ".", "..", "../a", "/a", "a\nb", "a\0", &"é".repeat(126)] {
            assert_eq!(check(name, 1).unwrap_err().code, ErrorCode::InvalidRequest, "{name:?}");
        }
        assert_eq!(check("a", MAX_BYTES + 1).unwrap_err().code, ErrorCode::TooLarge);
    }

    #[test]
    fn a_repeated_name_is_numbered_and_no_other_name_changes() {
        let names = ["image.png", "image.png", "image-2.png", ".env", ".env", "é", "é"];
        let attachment =
            |name: &str| Attachment { name: name.into(), digest: Digest::of(name), bytes: 1 };
        let distinct = with_distinct_names(names.map(attachment).into());
        assert_eq!(
            distinct.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(),
            ["image.png", "image-3.png", "image-2.png", ".env", ".env-2", "é", "é-2"]
        );
    }
}
