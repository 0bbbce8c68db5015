# The stages of `make release`. .ci/run reads this file, and has the helpers that it uses.
# They need micromamba and musl-gcc, and the editor's stage needs Chromium and Node.js.

arch=$(uname -m)
sysroot=$work/glibc/$arch-conda-linux-gnu/sysroot

# Installs uv, auditwheel and the patchelf that auditwheel calls, and puts them on PATH.
need_tools() {
    [ ! -d "$work/tools" ] || return 0
    install "$(interpreter "${versions[0]}")" "$work/tools" --no-compile uv auditwheel patchelf
    PATH=$work/tools/bin:$PATH
}

# Installs glibc 2.28 and Linux 4.18's headers in $sysroot.
need_sysroot() {
    [ -d "$sysroot" ] ||
        micromamba create --yes --quiet --prefix "$work/glibc" --channel conda-forge "sysroot_linux-${arch#x86_}=2.28"
}

# Builds the source distribution as $sdist. Every wheel is built from it, which shows that it is complete.
need_sdist() {
    [ -z "${sdist:-}" ] || return 0
    need_tools
    copy_tree "$work/source"
    uv build --quiet --sdist --python "$(interpreter "${versions[0]}")" --out-dir "$work/sdist" "$work/source"
    sdist=$(echo "$work"/sdist/*.tar.gz)
}

# usage: build_wheel VERSION FOLDER COMPILER; COMPILER is a command with its flags.
build_wheel() {
    # LDSHARED replaces the interpreter's own command, which would write the interpreter's folder into each module.
    CC="$3 -Werror=implicit-function-declaration" LDSHARED="$3 -shared" \
        uv build --quiet --wheel --python "$(interpreter "$1")" --out-dir "$2" "$sdist"
}

# usage: need_wheel VERSION; builds that version's manylinux_2_28 wheel as $wheel.
need_wheel() {
    if [ ! -d "$work/wheel$1" ]; then
        need_sdist
        need_sysroot
        # Without -B and -L, Debian's gcc would link its own C library in spite of --sysroot.
        build_wheel "$1" "$work/linux$1" "${CC:-gcc} --sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64"
        auditwheel repair --plat "manylinux_2_28_$arch" --only-plat --wheel-dir "$work/wheel$1" "$work/linux$1"/*.whl
    fi
    wheel=$(echo "$work/wheel$1"/*.whl)
}

# Leaves the source distribution and a wheel for each version in dist/. Each wheel must hold every file that git tracks
# in the package, and is tried far from the checkout, without any extra.
stage_packages() {
    mkdir -p dist
    rm -f dist/replaytrace-*
    for version in "${versions[@]}"; do
        need_wheel "$version"
        uv venv --quiet --python "$(interpreter "$version")" "$work/installed"
        uv pip install --quiet --python "$work/installed" --constraint constraints.txt "$wheel"
        git ls-files -z replaytrace | (cd "$work/installed/lib/python$version/site-packages" && xargs -0 ls >/dev/null)
        "$work/installed/bin/python" -I .ci/try_install.py
        rm -rf "$work/installed"
        cp "$wheel" dist/
    done
    cp "$sdist" dist/
    ls dist
}

# Installs with pip and the machine's own compiler, as a user does for whom there is no wheel.
stage_sources() {
    need_sdist
    for package in "$sdist" "git+file://$root"; do
        echo "Installing $package"
        install "$(interpreter "${versions[0]}")" "$work/installed" "$package"
        "$work/installed/bin/python" -I .ci/try_install.py
        rm -rf "$work/installed"
    done
}

# Compiles and links against musl. Nothing is run, because the interpreter here is built for glibc.
stage_musl() {
    command -v musl-gcc >/dev/null || { echo "Install musl-gcc (Debian's musl-tools)." >&2; return 1; }
    need_sdist
    need_sysroot
    mkdir "$work/kernel"
    ln -s "$sysroot"/usr/include/{linux,asm,asm-generic} "$work/kernel"
    build_wheel "${versions[0]}" "$work/musl" "musl-gcc -idirafter $work/kernel"
    "$work/tools/bin/python" -m zipfile --extract "$work"/musl/*.whl "$work/musl/files"
    readelf --dynamic "$work"/musl/files/replaytrace/*/*.so >"$work/musl/dynamic"
    if grep STATIC_TLS "$work/musl/dynamic"; then
        echo "musl would not load this module. Declare thread-local variables with THREAD_LOCAL." >&2
        return 1
    fi
}

# Tests the oldest Python with the lowest version of each dependency that pyproject.toml allows. The libraries that the
# tests merely record have no floor, and get the newest version that fits. LOWEST_TESTS chooses other tests.
stage_lowest() {
    need_wheel "${versions[0]}"
    python=$(interpreter "${versions[0]}")
    uv pip compile --quiet --python "$python" --resolution lowest-direct --no-deps --no-header --no-annotate \
        --extra ai --extra postgres --extra dask --output-file "$work/lowest.txt" pyproject.toml
    cat "$work/lowest.txt"
    copy_tree "$work/lowest"
    (
        cd "$work/lowest"
        rm -r replaytrace # The tests must import the wheel's.
        uv venv --quiet --python "$python" .venv
        uv pip install --quiet --python .venv --constraint "$work/lowest.txt" "$wheel[ai,postgres,dask,test]"
        read -ra tests <<<"${LOWEST_TESTS:-tests/answers tests/assistant tests/query tests/reading tests/tui}"
        .venv/bin/python -m pytest -q "${parallel[@]}" "${tests[@]}"
    )
}

# Installing the package loads its plugin into every pytest run, whatever the age of that pytest.
stage_old_pytest() {
    need_wheel "${versions[0]}"
    mkdir "$work/project"
    (
        cd "$work/project"
        uv venv --quiet --python "$(interpreter "${versions[0]}")" .venv
        printf 'def test_loaded(pytestconfig):\n    assert pytestconfig.getoption("replaytrace") is False\n' >test_old.py
        for old in "pytest==6.2.5 pluggy==0.13.1" "pytest==7.4.0 pluggy==1.0.0"; do
            uv pip install --quiet --python .venv $old
            uv pip install --quiet --python .venv --no-deps "$wheel"
            .venv/bin/python -m pytest -q --disable-warnings
        done
    )
}

# Drives the extension in real VS Code, which gets a network of its own because it looks hosts up as it starts.
stage_editor() {
    make install vsix
    micromamba create --yes --quiet --prefix "$work/code" --channel conda-forge code-server
    command -v chromium >/dev/null || { echo "The editor's test needs Chromium." >&2; return 1; }
    PATH="$work/code/bin:$PATH" unshare --map-root-user --net sh -c \
        'ip link set lo up && exec .venv/bin/python -m pytest tests/dap/test_vscode.py'
}

stage_fuzz() {
    make install
    .venv/bin/python benchmarks/fuzz.py --cases 200
}

stage_sanitizers() {
    python=$(interpreter 3.13)
    sanitize="-fsanitize=address,undefined -fno-sanitize-recover=undefined -fno-omit-frame-pointer"
    CC=gcc CFLAGS="$sanitize -g" LDFLAGS=$sanitize test_copy sanitized "$python"
    mkdir "$work/reports"
    # CPython leaks at exit by design, and some tests crash a program on purpose. ASan's reports go to files, because a
    # test that expects its program to die would otherwise hide one.
    status=0
    (cd "$work/sanitized" && env \
        LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
        ASAN_OPTIONS="detect_leaks=0:handle_segv=0:allocator_may_return_null=1:log_path=$work/reports/asan" \
        UBSAN_OPTIONS="print_stacktrace=1:log_path=$work/reports/ubsan" \
        .venv/bin/python -m pytest -q "${parallel[@]}" tests/recorder tests/reading/test_{faults,values}.py) || status=$?
    if compgen -G "$work/reports/*" >/dev/null; then
        head -n 60 "$work"/reports/*
        status=1
    fi
    return $status
}

# The slow tests too, and all those of forks.
stage_versions_in_full() {
    on_other_versions tests/{answers,forks,recorder,replay,runtime}
}
