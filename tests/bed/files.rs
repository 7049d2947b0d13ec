//! Scripts that make and describe all kinds of files inside a sandbox.

use fastrand::Rng;

/// Sets an extended attribute. Takes a path, and a name and a value in hexadecimal.
const SET_XATTR: &str = r#"require "syscall.ph"; my ($name, $value) = map { pack "H*", $_ } @ARGV[1, 2];
exit(syscall(SYS_lsetxattr(), "$ARGV[0]", $name, $value, length $value, 0) != 0)"#;

/// Prints what `find` cannot: extended attributes, which names share a file, and the data between a
/// file's holes.
const DESCRIBE_CONTENT: &str = r#"require "syscall.ph"; use Digest::MD5; my %first;
sub xattrs { my ($file, $list) = ("$_[0]", "\0" x 65536); my $length = syscall(SYS_llistxattr(), $file, $list, 65536);
  map { my ($name, $value) = ($_, "\0" x 65536); my $length = syscall(SYS_lgetxattr(), $file, $name, $value, 65536);
    "$name=" . unpack "H*", substr $value, 0, $length } sort split /\0/, substr $list, 0, $length }
sub data { open my $file, "<", "./$_[0]" or die; my ($sum, $at) = (Digest::MD5->new, 0);
  while ($at = sysseek $file, $at, 3) { $at -= $at % 4096; sysseek $file, $at, 0; sysread $file, my $block, 4096;
    $sum->add($at, $block) if $block =~ /[^\0]/; $at += 4096 } $sum->hexdigest }
sub visit { my ($label, $name) = @_; my @status = lstat $name or return; return if -S _; my $is_folder = -d _;
  print join(" ", $label, -f _ ? data($name) : (), $is_folder ? () : ($first{"@status[0, 1]"} //= $label), xattrs $name), "\n";
  return unless $is_folder; chdir $name or die; opendir my $folder, "."; my @names = sort readdir $folder; closedir $folder;
  visit("$label/$_", $_) for grep !/^\.\.?\z/, @names; chdir ".." }
for (@ARGV) { my ($above, $name) = m|(.*/)(.*)|; chdir $above or die; visit $_, $name }
print join(" ", "/", xattrs "/"), "\n""#;

/// Defines `xattr`, `$long` (the longest name) and `deep`, which goes to a path that is too long
/// for a system call.
pub(crate) fn helpers() -> String {
    format!(
        "xattr() {{ perl -e '{SET_XATTR}' -- \"$@\"; }}; long=$(printf 'L%.0s' {{1..255}})
        deep() {{ for _ in {{1..17}}; do mkdir -p $long && cd -P $long || return; done; }}\n"
    )
}

/// Prints all that a checkpoint stores of these absolute paths and what is below them, and of `/`
/// itself.
pub(crate) fn describe(paths: &str) -> String {
    format!(
        r"{{ find {paths} \( -type d -printf '%p %m %U:%G %T@\n' \) -o ! -type s -printf '%p %y %m %U:%G %s %T@ %l\n'
        perl -e '{DESCRIBE_CONTENT}' {paths}; stat -c '/ %a %u:%g' /; }} 2>&1 | cat -v | sed 's/L\{{255\}}/$long/g' | LC_ALL=C sort"
    )
}

fn hex(bytes: &[u8]) -> String {
    format!("'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

pub(crate) fn set_xattr(path: &str, name: &[u8], value: &[u8]) -> String {
    format!("xattr {path} {} {}", hex(name), hex(value))
}

/// Sets an ACL that names a user and a group. `kind` is `access` or `default`.
pub(crate) fn set_acl(path: &str, kind: &str, id: u32, permissions: u8) -> String {
    let entry = |(tag, id): (u8, u32)| [[tag, 0, permissions & 7, 0], id.to_le_bytes()].concat();
    let entries = [(1, u32::MAX), (2, id), (4, u32::MAX), (8, id), (16, u32::MAX), (32, u32::MAX)]
        .map(entry)
        .concat();
    set_xattr(
        path,
        format!("system.posix_acl_{kind}").as_bytes(),
        &[&[2, 0, 0, 0], &entries[..]].concat(),
    )
}

/// A command that changes something in /t. Few names are used, so that operations meet. Many fail,
/// as real ones do.
pub(crate) fn random_operation(random: &mut Rng) -> String {
    let every_byte: String =
        (1..=255_u8).filter(|byte| *byte != b'/').map(|byte| format!("\\x{byte:02x}")).collect();
    let odd = [".wh.a", ".wh..wh..opq", "$long", r"$'\n\xff ='", &format!("$'{every_byte}'")];
    let mut path = || {
        let name = |_| {
            if random.u8(..4) == 0 { random.choice(odd) } else { random.choice(["a", "a", "b"]) }
                .unwrap()
        };
        let names: Vec<_> = (0..3).map(name).collect();
        names[..random.usize(1..4)].join("/")
    };
    let (one, other, number) = (path(), format!("/t/{}", path()), random.u16(..));
    let mut bytes =
        |length| (0..length).map(|_| random.choice(*b"a=\n%\xff\0").unwrap()).collect::<Vec<_>>();
    let (odd_name, value) = (bytes(4), bytes(number % 40));
    let holder = if random.u8(..6) == 0 { "/" } else { &one };
    let operation = match random.u8(..30) {
        0..=2 => format!("mkdir -p {one}"),
        3..=4 => format!("mkdir -p {one}; [[ -p {one}/b ]] || echo {number} > {one}/b"),
        5 => format!("[[ -p {one} ]] || echo {number} > {one}"),
        6 => format!("[[ -p {one} ]] || echo {number} >> {one}"),
        7 => format!("rm -rf {one}"),
        8 => format!("rm -rf {one}; mkdir {one}"),
        9..=10 => format!("mv -T {one} {other}"),
        11 => format!("mv -T {other} {one}"),
        12..=13 => format!("ln -fT {one} {other}"),
        14 => format!("ln -fT {other} {one}"),
        15 => {
            format!(
                "ln -sfT {} {one}",
                random.choice(["x//./", r"$'\n\xff'", "$(printf %4095s | tr ' ' x)"]).unwrap()
            )
        }
        16 => format!("chmod {:o} {holder}", random.choice([0, number & 0o7777, 0o6755]).unwrap()),
        17 => {
            format!("chown -h {}:{number} {holder}", random.choice([0, 1, 65534, 65535]).unwrap())
        }
        18 => format!("cp -aT --remove-destination {one} {other}"),
        19 => format!("rm -rf {one}; mkfifo {one}"),
        20 => format!(
            "rm -rf {one}; perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; bind S, \
             pack_sockaddr_un shift' {one}"
        ),
        21 => format!(
            "touch -h -d @{} {one}",
            random.choice(["-2147483000.25", "-0.5", "0", "15000000000.000000001"]).unwrap()
        ),
        22 => format!("[[ -p {one} ]] || truncate -s {} {one}", random.u64(..1 << 40)),
        23 => format!(
            "[[ -p {one} ]] || echo {number} | dd of={one} bs=1 seek={} conv=notrunc",
            random.u64(..1 << 36)
        ),
        24 => set_xattr(holder, &[b"user.x", &odd_name[..]].concat(), &value),
        25 => set_xattr(holder, format!("user.{}", "n".repeat(250)).as_bytes(), &value.repeat(20)),
        26 => {
            let name = random
                .choice(["opaque", "redirect", "whiteout", "overlay.opaque", "berth"])
                .unwrap();
            set_xattr(holder, format!("user.overlay.{name}").as_bytes(), b"y")
        }
        27 => set_acl(holder, "access", number.into(), random.u8(..)),
        28 => set_acl(holder, "default", number.into(), random.u8(..)),
        _ => format!("setcap cap_net_raw+ep {one}"),
    };
    let place = random.choice(["", "", "", "", "", "&& deep", "&& cd a && deep"]).unwrap();
    format!("(cd /t {place} && {{ {operation}; }})")
}

/// Makes, in the current folder, the files that are hardest to store and that every back end
/// allows.
pub(crate) fn unusual_files() -> String {
    let (xattr, acl) =
        (set_xattr("sparse", b"user.a=\n", b"\n\0"), set_acl("sparse", "access", 1234, 5));
    format!(
        "{} truncate -s 2T sparse; echo x | dd of=sparse bs=1 seek=9G conv=notrunc status=none; \
         {xattr}; {acl}
        (top=$PWD; deep && echo deep > file && ln file $top/deep-link); mkdir -m 0 closed; touch \
         -d 1960-01-01 closed",
        helpers()
    )
}
