#!/bin/bash
# To switch a line off, give it a second #.
#SBATCH --time=00:15:00
#SBATCH --mem=10GB
#SBATCH --cpus-per-task=2
#SBATCH --gres=gpu:1
##SBATCH --nodelist=gpu-2-vm
#SBATCH -o JOB%j.out # where the output goes
#SBATCH -e JOB%j-err.out # where errors go
#SBATCH --mail-user=(an address goes here)
#SBATCH --mail-type=ALL

source activate <env>
nbody -benchmark -device=0 -numbodies=16777216
