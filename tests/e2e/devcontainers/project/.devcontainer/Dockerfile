ARG BASE=a.test:5000/acme/base
FROM absent.test/never-pulled AS unused

FROM scratch AS tools
COPY --chmod=755 <<'END' /bin/mark
#!/bin/sh
echo "$* $(id -un) $PWD" >>/tmp/marks
END

FROM $BASE AS dev
ARG PROJECT
ENV BUILT="for ${PROJECT:-nothing}"
COPY --from=tools /bin/mark /usr/local/bin/
RUN useradd --create-home --shell /bin/bash dev && \
    # It trusts the proxy, and cannot see the checkout.
    curl -fsS https://a.test >/fetched && test ! -e /workspace && rm /etc/issue
USER dev
WORKDIR /srv/data
COPY --chown=dev data/ ./
RUN --mount=type=cache,target=/cache,uid=1000 --mount=source=data/kept,target=/bound <<END
set -e
cp /bound /cache/file
! touch /etc/denied 2>/dev/null
END
RUN --mount=type=cache,target=/cache,uid=1000 ["cp", "/cache/file", "cached"]
USER root

FROM dev
RUN false
