#!/usr/bin/env bash
# The browser tests need the system's or Playwright's Chromium. The LaTeX tests are skipped without pdflatex.
set -euo pipefail
packages=()
command -v chromium >/dev/null || packages+=(chromium)
command -v pdflatex >/dev/null || packages+=(texlive-latex-base texlive-fonts-recommended)
if [ ${#packages[@]} -gt 0 ] && [ "$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi
command -v chromium >/dev/null || "$1/playwright" install chromium
