# Activates the stack in the shell that sources this file, unless it is active already.
case ${STACKBUILD_ACTIVE-}:${PATH-}: in
    '/opt/stack'*:'/opt/stack/bin':*) ;;
    *) eval "$(/bin/bash -p '/opt/stack/share/stackbuild/variables.sh')" ;;
esac
