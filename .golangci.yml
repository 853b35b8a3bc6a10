version: "2"

run:
  allow-serial-runners: true
  build-tags: [rehearsal]
  relative-path-mode: cfg

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - exptostd
    - fatcontext
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  settings:
    # Imports point one way: cmd, internal, dispatcher, state, protocol.
    depguard:
      rules:
        protocol:
          files: ["**/protocol/**", "!$test"]
          allow: [$gostd, google.golang.org/protobuf, github.com/statefun-go/statefun/protocol]
        sdk:
          files: ["**/sdk/statefun/**", "!$test"]
          allow:
            - $gostd
            - google.golang.org/protobuf
            - github.com/statefun-go/statefun/protocol
            - github.com/statefun-go/statefun/sdk/internal
            - github.com/statefun-go/statefun/sdk/statefun
        state:
          files: ["${config-path}/state/**", "!$test"]
          deny:
            - {pkg: github.com/statefun-go/statefun/dispatcher, desc: dispatcher is built on state}
            - {pkg: github.com/statefun-go/statefun/internal, desc: internal is built on state}
        dispatcher:
          files: ["${config-path}/dispatcher/**", "!$test"]
          deny:
            - {pkg: github.com/statefun-go/statefun/internal, desc: internal is built on dispatcher}
    errcheck:
      exclude-functions:
        - (io.ReadCloser).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      default-signifies-exhaustive: true
    govet:
      enable-all: true
      disable: [fieldalignment, shadow]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"}]
        - name: context-keys-type
        - name: dot-imports
        - name: early-return
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck, checkPublicInterface]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: unused-parameter
        - name: var-declaration
    staticcheck:
      checks: [all, -QF1008, -ST1000, -ST1020, -ST1021, -ST1022] # revive checks the comments
    thelper:
      test: {begin: false}
      benchmark: {begin: false}
      tb: {begin: false, name: false}
    usetesting:
      context-background: false # clean-up runs after t.Context() has ended

  exclusions:
    generated: strict
    rules:
      # Only these packages are an API; elsewhere a name that explains itself needs no comment.
      - path-except: ^(sdk|protocol)/
        linters: [revive]
        text: "^exported: (exported .* should have comment|public interface method)"
      # Apache's Go SDK spells it Id, and programs written for it must compile.
      - path: ^sdk/statefun/
        linters: [staticcheck]
        text: "^ST1003: .* Id should be ID"
      - path: _test\.go$
        linters: [noctx]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/statefun-go/statefun]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
