#!/usr/bin/env bash
# Installs, on one host, the source that `ray up` has copied beside this script. See cluster.yaml.
set -euo pipefail
cd "$(dirname "$0")"

# Hosts that share a home folder take turns, and all but the first find nothing to do.
exec 9>install.lock
flock 9

# Ray's rsync never deletes, so a module that has been renamed would stay in the upload for ever.
# The head therefore packs what has arrived, and leaves only the archive, which the workers get.
archive=upload/sweeps/source.tar
if [ -e upload/sweeps/__init__.py ]; then
    rm -f "$archive"
    tar -cf source.tar -C upload .
    find upload/sweeps upload/kernels -mindepth 1 -delete
    mv source.tar "$archive"
fi

if ! cmp -s "$archive" venv/installed.tar; then
    test -x venv/bin/pip || python3 -m venv venv
    rm -rf source venv/installed.tar
    mkdir source
    tar -xf "$archive" -C source
    venv/bin/pip install --quiet ./source
    cp "$archive" venv/installed.tar
fi

# Ray's launcher calls `ray` from a login shell, and jobs call `python`.
if ! grep -qs rnn-sweeps/activate ~/.bashrc; then
    echo '. ~/rnn-sweeps/activate' >>~/.bashrc
fi
cat >activate.new <<'END'
export PATH=~/rnn-sweeps/venv/bin:$PATH
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled: RAY_UP_enable_autoscaler_v2=0
END
mv activate.new activate
