//! The two images, and how a container of each starts.

/// A number, or Kubernetes cannot tell that it is not root.
pub const USER: u32 = 65532;
pub const HOME: &str = "/home/nonroot";
const SHARED_ENV: [&str; 2] =
    ["PATH=/usr/local/bin:/usr/bin:/bin", "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"];

pub struct Image {
    /// The name of the image, and of the program that is its entrypoint.
    pub name: &'static str,
    /// Other projects' programs, which `deploy/build-helpers.sh` builds.
    pub helpers: &'static [&'static str],
    pub has_time_zones: bool,
    own_env: &'static [&'static str],
    pub ports: &'static [u16],
    pub arguments: &'static [&'static str],
}

pub const SERVICE: Image = Image {
    name: "countersign",
    helpers: &["cue", "docker-credential-ecr-login", "docker-credential-gcr", "docker-credential-acr"],
    // CEL expressions may name a time zone.
    has_time_zones: true,
    // Where the kernel gives huge pages to everyone, they would swell the allocator's arenas.
    own_env: &["MALLOC_CONF=thp:never"],
    ports: &[7443, 7080],
    arguments: &["serve", "--listen=0.0.0.0:7443", "--http-listen=0.0.0.0:7080"],
};

pub const SHIM: Image = Image {
    name: "countersign-shim",
    helpers: &[],
    has_time_zones: false,
    own_env: &[],
    ports: &[8443, 8080],
    arguments: &[],
};

impl Image {
    pub fn env(&self) -> Vec<&'static str> {
        [&SHARED_ENV, self.own_env].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The instructions of a stage of the Containerfile that starts from nothing.
    fn stage(name: &str) -> Vec<String> {
        let file = std::fs::read_to_string(crate::root().join("deploy/Containerfile")).unwrap();
        let (_, rest) = file.split_once(&format!("FROM scratch AS {name}\n")).unwrap();
        let lines = rest.lines().take_while(|line| !line.starts_with("FROM "));
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
    }

    fn instructions_for(image: &Image) -> Vec<String> {
        let mut lines = vec![format!("COPY --from=roots /roots/{}/ /", image.name)];
        lines.extend(image.env().iter().map(|variable| format!("ENV {variable}")));
        lines.push(format!("USER {USER}:{USER}"));
        lines.push(format!("WORKDIR {HOME}"));
        lines.extend(image.ports.iter().map(|port| format!("EXPOSE {port}")));
        lines.push(format!("ENTRYPOINT {:?}", [image.name]));
        if !image.arguments.is_empty() {
            lines.push(format!("CMD {:?}", image.arguments));
        }
        lines
    }

    #[test]
    fn the_containerfile_adds_no_file_and_starts_each_image_as_the_task_does() {
        assert_eq!(stage("service"), instructions_for(&SERVICE));
        assert_eq!(stage("shim"), instructions_for(&SHIM));
    }
}
